"""RLlib's PPO, set up for captions."""

import logging
import math
import tempfile
from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from torch import Tensor

from rlcap.cluster.rllib_module import NICModule
from rlcap.cluster.rllib_runner import ENV_ID, CaptionRunner
from rlcap.training.learner import Learner, split_evenly
from rlcap.training.rllib import RLlibPPO


class Descender(PPOTorchLearner):
    """RLlib's advantages and loss, in this process, on the weights and the optimiser of a run.

    So schedules, clipping, checkpoints and the refusal of a NaN are those of every trainer.
    """

    def aim(self, owner: Learner, number: int) -> None:
        """What follows is update `number` of `owner`."""
        module: Any = self.module[DEFAULT_MODULE_ID]
        module.policy, module.critic = owner.policy, owner.critic  # RLlib built it from copies.
        self._own_optimizer, self._number = owner.optimizer, number

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """`aim` brings the optimiser."""

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> dict[str, Any]:
        module: Any = self.module[DEFAULT_MODULE_ID]
        own, outputs = batch[DEFAULT_MODULE_ID], fwd_out[DEFAULT_MODULE_ID][Columns.EMBEDDINGS]
        values = module.compute_values(own, outputs)[own[Columns.LOSS_MASK]]
        self.metrics.log_value((DEFAULT_MODULE_ID, "value"), values.mean().item(), window=1)
        return super().compute_losses(fwd_out=fwd_out, batch=batch)

    def compute_gradients(self, loss_per_module: dict[str, Any], **kwargs: Any) -> dict[Any, Any]:
        self._own_optimizer.forget_gradients()
        self._loss: Tensor = loss_per_module[DEFAULT_MODULE_ID]
        self._loss.backward()
        return {}

    def apply_gradients(self, gradients_dict: dict[Any, Any]) -> None:
        norm = self._own_optimizer.descend(self._loss.item(), 1, self._number)  # It is a mean.
        self.metrics.log_value((DEFAULT_MODULE_ID, "gradient_norm"), norm, window=1)


class _HomelessPPO(PPO):
    _logdir: Any

    def _setup_logdir(self) -> None:
        """Nothing is written there, but RLlib would make a folder in ~/ray_results."""
        self._logdir = tempfile.gettempdir()


def build_algorithm(owner: Learner, trainer: RLlibPPO, runners: int, cpus: int) -> PPO:
    """Ray must be running, or RLlib would start one that is open to the network."""
    env = owner.env
    features = spaces.Box(-np.inf, np.inf, (owner.policy.feature_sizes["pooled"],), np.float32)
    assert isinstance(env.single_observation_space, spaces.Dict)
    observations = spaces.Dict({**env.single_observation_space, "features": features})
    for_runners = {
        "spaces": (observations, env.single_action_space),
        "trainer": trainer,
        "shares": split_evenly(range(trainer.batch_size), runners),
    }
    for_module = {
        "policy": owner.policy,
        "critic": owner.critic,
        "temperature": trainer.temperature,
        "max_seq_len": env.max_length + 1,  # Whole captions, and the step that RLlib appends.
    }
    config = PPOConfig()
    config.environment(ENV_ID, env_config=for_runners)
    config.env_runners(
        env_runner_cls=CaptionRunner,
        num_env_runners=runners,
        num_cpus_per_env_runner=cpus,
        create_local_env_runner=False,
        batch_mode="complete_episodes",
        episodes_to_numpy=False,  # The runner does it, after it has cut them.
        sample_timeout_s=None,  # A slow reward is no failure.
    )
    config.rl_module(rl_module_spec=RLModuleSpec(NICModule, model_config=for_module))
    config.learners(learner_class=Descender)
    config.training(
        train_batch_size_per_learner=1,  # At least one step: so each runner samples just once.
        minibatch_size=None,
        num_epochs=trainer.reuse,
        shuffle_batch_per_epoch=False,
        gamma=1.0,
        lambda_=trainer.gae_lambda,
        clip_param=trainer.clip,
        entropy_coeff=trainer.entropy,
        use_kl_loss=False,
        vf_clip_param=math.inf,  # A reward may have any scale.
    )
    config.fault_tolerance(restart_failed_env_runners=False)  # It would retry a broken reward.
    config.debugging(log_level="CRITICAL", log_sys_usage=False)  # Failures are raised anyway.
    logging.getLogger("ray.rllib").setLevel(config.log_level)  # RLlib advertises before it does.
    return _HomelessPPO(config)
