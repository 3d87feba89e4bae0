"""The policy protocol, and the fast layers that every policy shares."""
