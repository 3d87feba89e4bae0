"""Playing episodes: a policy writes captions in the environment."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from rlcap.data.dataset import Batch
from rlcap.decoding.sampling import draw, sampling_noise
from rlcap.envs import CaptionVectorEnv
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree


@dataclass(frozen=True)
class Rollout:
    """Sampled captions. Tensors are [examples, samples] or [examples, samples, time]."""

    actions: Tensor
    """-1 after a caption's end."""
    log_probs: Tensor
    """With gradient, from the very distribution that was sampled. 0 after the end."""
    rewards: Tensor
    terms: dict[str, Tensor]
    """Each term of the reward, before its weight."""
    greedy_rewards: Tensor | None
    """[examples, 1], if the greedy captions were asked for."""

    @cached_property
    def mask(self) -> Tensor:
        """True for every action taken, the end action included."""
        return self.actions >= 0


def roll_out(
    policy: Policy,
    env: CaptionVectorEnv,
    batch: Batch,
    samples: int,
    generator: torch.Generator,
    *,
    greedy: bool = False,
    temperature: float = 1.0,
) -> Rollout:
    """Sample captions for each example. With `greedy`, its greedy caption rides along."""
    group = samples + greedy
    device = batch.device
    owners = torch.arange(len(batch), device=device).repeat_interleave(group)
    is_greedy = torch.arange(len(owners), device=device) % group == samples
    noise = sampling_noise(len(owners), env.max_length, generator).to(device)

    env.reset(options={"examples": batch.indices.repeat_interleave(group)})
    tree = PrefixTree(policy, batch, owners, temperature)
    for time in range(env.max_length):
        probabilities = tree.probabilities()
        chosen = draw(probabilities, tree.nodes, noise[tree.live, time])
        if greedy:
            best = is_greedy[tree.live]
            chosen[best] = probabilities.index_select(0, tree.nodes[best]).argmax(1)
        actions = torch.zeros_like(owners).index_put_((tree.live,), chosen)
        observation, rewards, terminated, _, info = env.step(actions)
        if terminated[0]:
            break
        tree.advance(observation["token"], info["writing"])

    def sampled(rows: Tensor) -> Tensor:
        return rows.unflatten(0, (len(batch), group))[:, :samples]

    return Rollout(
        actions=sampled(env.actions),
        log_probs=sampled(tree.log_probs(env.actions)),
        rewards=sampled(rewards),
        terms={name: sampled(values) for name, values in info["terms"].items()},
        greedy_rewards=rewards.view(-1, group)[:, samples:] if greedy else None,
    )
