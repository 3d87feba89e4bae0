"""One module a command, each with the public function that the command calls."""
