"""Captioning as a gymnasium environment. Importing this registers `rlcap/Caption-v0`."""

import gymnasium

from rlcap.envs.batched import CaptionVectorEnv
from rlcap.envs.single import CaptionEnv, WithFeatures

__all__ = ["CaptionEnv", "CaptionVectorEnv", "WithFeatures"]

gymnasium.register(
    "rlcap/Caption-v0",
    entry_point="rlcap.envs:CaptionEnv",
    vector_entry_point="rlcap.envs:CaptionVectorEnv",
)
