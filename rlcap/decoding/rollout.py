"""Playing episodes: a policy writes captions in the environment."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.data.features import Batch
from rlcap.decoding.fixed_shapes import FixedShapes
from rlcap.decoding.sampling import draw, likeliest
from rlcap.envs import CaptionVectorEnv
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.rewards.reward import Rewards


@dataclass(frozen=True)
class Rollout:
    """Sampled captions. Tensors are [examples, samples] or [examples, samples, time]."""

    actions: Tensor
    """-1 after a caption's end."""
    mask: Tensor
    """True for every action that was drawn: the end action too, but not those of a prefix."""
    log_probs: Tensor
    """With gradient, from the very distribution that was sampled. 0 outside `mask`."""
    rewards: Tensor
    terms: dict[str, Tensor]
    """Each term of the reward, before its weight."""
    greedy_rewards: Tensor | None
    """[examples, 1], if the greedy captions were asked for."""
    greedy_terms: dict[str, Tensor]
    """[examples, 1 or 0]"""
    read_outputs: Callable[[], Tensor]

    @cached_property
    def outputs(self) -> Tensor:
        """What the policy chose each action from, [examples, samples, time, width]. No gradient."""
        return self.read_outputs()


def roll_out(
    policy: Policy,
    env: CaptionVectorEnv,
    batch: Batch,
    noise: Tensor,
    *,
    greedy: bool = False,
    temperature: float = 1.0,
    prefix: Tensor | None = None,
    fixed: FixedShapes | None = None,
) -> Rollout:
    """Sample a caption for each row of uniform `noise`, [examples, captions, max_length, 2].

    With `greedy`, each example's last caption is its greedy one, which rides along. An example's
    captions all start with its row of `prefix`, which is padded with -1.
    """
    group = noise.shape[1]
    samples = group - greedy
    rows = torch.arange(len(batch) * group, device=batch.device)
    owners, is_greedy = rows // group, rows % group == samples if greedy else None
    prefix = None if prefix is None else prefix[owners]
    asked = noise.flatten(0, 1), temperature, prefix, is_greedy
    if fixed:
        log_probs, actions, outputs = fixed.write(policy, batch, *asked)
        earned = env.reward(batch.indices.repeat_interleave(group), actions)
    else:
        tree, earned = play(policy, env, batch, owners, *asked)
        log_probs, actions = tree.log_probs(env.actions), env.actions
    mask = actions >= 0
    if prefix is not None:
        mask &= torch.arange(mask.shape[1], device=mask.device) >= (prefix >= 0).sum(1)[:, None]
        log_probs = log_probs * mask

    def sampled(values: Tensor) -> Tensor:
        return values.unflatten(0, (len(batch), group))[:, :samples]

    return Rollout(
        actions=sampled(actions),
        mask=sampled(mask),
        log_probs=sampled(log_probs),
        rewards=sampled(earned.total),
        terms={name: sampled(values) for name, values in earned.terms.items()},
        greedy_rewards=earned.total.view(-1, group)[:, samples:] if greedy else None,
        greedy_terms={name: v.view(-1, group)[:, samples:] for name, v in earned.terms.items()},
        read_outputs=lambda: sampled(outputs if fixed else tree.outputs()),
    )


def play(
    policy: Policy,
    env: CaptionVectorEnv,
    batch: Batch,
    owners: Tensor,
    noise: Tensor,
    temperature: float,
    prefix: Tensor | None = None,
    is_greedy: Tensor | None = None,
) -> tuple[PrefixTree, Rewards]:
    """One episode for each of `owners`, from `noise` [episodes, max_length, 2], as one batch.

    The state after a prefix is computed once, and every episode that has it goes on from there.
    """
    options = {"examples": batch.indices[owners.cpu()], "prefix": prefix}
    observation, info = env.reset(options=options)
    tree = PrefixTree(policy, batch, owners, temperature)
    if prefix is not None:
        # The environment starts after the shortest prefix, and the policy has to catch up.
        for tokens in prefix.T[: int(observation["position"][0])]:
            tree.probabilities()
            tree.advance(tokens, info["writing"])
        prefix = F.pad(prefix, (0, env.max_length), value=-1)
    while True:
        time, live, nodes = env.actions.shape[1], tree.live, tree.nodes
        if prefix is not None:
            is_free = prefix[live, time] < 0
            live, nodes = live[is_free], nodes[is_free]
        probabilities = tree.probabilities()
        chosen = draw(probabilities, nodes, noise[live, time])
        if is_greedy is not None:
            chosen = likeliest(probabilities)[nodes].where(is_greedy[live], chosen)
        actions = torch.zeros_like(owners).index_put_((live,), chosen)
        observation, rewards, terminated, _, info = env.step(actions)
        if terminated[0]:
            return tree, Rewards(rewards, info["terms"])
        tree.advance(observation["token"], info["writing"])
