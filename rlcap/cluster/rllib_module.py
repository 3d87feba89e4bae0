"""NIC and its critic as a recurrent RLlib module."""

import logging
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from rlcap.data.features import Batch
from rlcap.policies.nic import NIC, State
from rlcap.training.critics import Critic

_BANNED = -1e9  # No probability, like minus infinity, but 0 times it is no NaN.

# Every RLlib module warns of a deprecated class that RLlib's own constructor uses.
logging.getLogger("ray._common.deprecation").addFilter(
    lambda record: "RLModuleConfig" not in record.getMessage()
)


class NICModule(TorchRLModule, ValueFunctionAPI):
    """Its `model_config` holds the `policy`, the `critic` and the `temperature`."""

    model_config: dict[str, Any]

    def setup(self) -> None:
        self.policy: NIC = self.model_config["policy"]
        self.critic: Critic = self.model_config["critic"]

    def get_initial_state(self) -> dict[str, np.ndarray]:
        """Only a shape: RLlib shows no observation here, so the image enters at position 0."""
        width = self.policy.from_hidden.in_features
        return {name: np.zeros(width, np.float32) for name in ("hidden", "cell")}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        with torch.no_grad():  # The critic's gradient never reaches the policy.
            outputs = self._unroll(batch)[0] if embeddings is None else embeddings.detach()
        return self.critic(outputs[:, None], None)[:, 0]

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        outputs, (hidden, cell) = self._unroll(batch)
        state = {"hidden": hidden, "cell": cell}
        return {Columns.ACTION_DIST_INPUTS: self._logits(outputs), Columns.STATE_OUT: state}

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        outputs, _ = self._unroll(batch)
        return {Columns.ACTION_DIST_INPUTS: self._logits(outputs), Columns.EMBEDDINGS: outputs}

    def _logits(self, outputs: Tensor) -> Tensor:
        logits = self.policy.head(outputs.flatten(0, 1)) / self.model_config["temperature"]
        return logits.clamp_min(_BANNED).unflatten(0, outputs.shape[:2])

    def _unroll(self, batch: dict[str, Any]) -> tuple[Tensor, State]:
        """The head's inputs [captions, time, width], and the last state."""
        policy, seen = self.policy.eval(), batch[Columns.OBS]  # Dropout would spoil the ratios.
        state = batch[Columns.STATE_IN]["hidden"], batch[Columns.STATE_IN]["cell"]
        if not seen["position"][:, 0].any():  # Captions move in lockstep, and are learned whole.
            images = cast(Batch, SimpleNamespace(pooled=seen["features"][:, 0]))
            state = policy.start(policy.encode(images))
        outputs, unused = [], torch.empty(0)  # NIC's steps read no context and no owners.
        for tokens in seen["token"].long().unbind(1):
            output, state = policy.step(unused, state, tokens, unused)
            outputs.append(output)
        return torch.stack(outputs, 1), state
