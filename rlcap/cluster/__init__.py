"""Training over Ray. Only a job that asks for it imports this package."""
