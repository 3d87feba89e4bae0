"""One module a command. Each holds the public function and its command line."""
