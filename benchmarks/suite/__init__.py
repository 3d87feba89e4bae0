"""The cases of `benchmarks/run.py`, their inputs and their baselines."""
