"""Hydra config groups for `rlcap train`."""
