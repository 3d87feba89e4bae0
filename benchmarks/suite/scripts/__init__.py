"""What the command-line cases launch. Each imports only what it needs, since that is timed."""
