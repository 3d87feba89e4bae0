"""The training loop, its algorithms and the run folder."""
