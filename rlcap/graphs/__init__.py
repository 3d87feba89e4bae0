"""Scene graphs of captions."""
