"""Cross-entropy: maximise the likelihood of the references."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rlcap.decoding.sampling import draw
from rlcap.errors import RlcapError, require_range
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.modeling.regions import ranks_within
from rlcap.stopwatch import timed
from rlcap.training.trainer import Trainer
from rlcap.training.update import Loss, Update


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(Trainer):
    """Teacher forcing on up to `samples` references an image, taken in turn.

    Many images with one reference each teach more than a few with all of theirs.
    """

    needs_warm_start: ClassVar[bool] = False

    epochs: float = 10
    batch_size: int = 80
    samples: int = 1
    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    scheduled_sampling: float = 0.0
    """The chance of reading its own word in place of the reference's rises from 0 to this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("scheduled_sampling", self.scheduled_sampling, 0)
        if self.scheduled_sampling > 1:
            raise RlcapError(f"scheduled_sampling is at most 1, not {self.scheduled_sampling}")

    @property
    def needs_references(self) -> bool:
        return True

    def loss(self, update: Update) -> Loss:
        owners, actions = reference_actions(update, self.samples)
        if not self.scheduled_sampling:
            return negative_log_likelihood(update, owners, actions)
        chance = self.scheduled_sampling * update.progress
        update.log("train/own_words", chance)
        tree = self._read_with_own_words(update, owners, actions, chance)
        return negative_log_likelihood(update, owners, actions, tree)

    def _read_with_own_words(
        self, update: Update, owners: Tensor, actions: Tensor, chance: float
    ) -> PrefixTree:
        """Scheduled sampling (Bengio et al. 2015)."""
        policy, taken = update.policy.train(), actions >= 0
        coins, noise = update.noise(self.samples, 2)[owners, ranks_within(owners)].unbind(1)
        tree = PrefixTree(policy, update.batch, owners, keep_states=policy.has_penalty)
        for time in range(int(taken.sum(1).max()) - 1):
            tokens = actions[:, time].clone()
            tokens[tree.live] = draw(tree.probabilities(), tree.nodes, noise[tree.live, time])
            tokens = tokens.where(coins[:, time, 0] < chance, actions[:, time])
            tree.advance(tokens, taken[:, time + 1])
        tree.probabilities()  # With every level's at hand, the gradient reuses them.
        return tree


def negative_log_likelihood(
    update: Update, owners: Tensor, actions: Tensor, tree: PrefixTree | None = None
) -> Loss:
    """With dropout, and any penalty of the policy's. An unknown word is read, but never taught.

    A `tree` has already read what is to stand before each action.
    """
    policy, batch = update.policy.train(), update.batch
    if policy.has_penalty:
        tree = tree or PrefixTree.reading(policy, batch, owners, actions, keep_states=True)
    log_probs = tree.log_probs(actions) if tree else update.score(policy, owners, actions)
    banned = torch.tensor(policy.vocabulary.banned, dtype=torch.long, device=actions.device)
    taught = (actions >= 0) & ~torch.isin(actions, banned)
    total = -(log_probs * taught).sum()
    if tree and policy.has_penalty:
        penalty = policy.penalty(tree, log_probs * taught)
        update.log("train/penalty", penalty / len(actions))
        total = total + (penalty - penalty.detach())  # The loss's curve stays a cross-entropy.
    return Loss(total, taught.sum().clamp(min=1))


@timed("data")
def reference_actions(update: Update, most: int) -> tuple[Tensor, Tensor]:
    """Each reference's example in the batch, and its actions [references, time], padded with -1.

    A reference that is cut off at the length limit has no end action.
    """
    env, owners, rows = update.env, [], []
    for owner, index in enumerate(update.batch.indices.tolist()):
        captions = env.data.examples[index].captions
        vocabulary = env.data.features.bind(env.vocabulary, index)
        first = index + update.epoch * most
        for turn in range(first, first + min(most, len(captions))):
            actions = [*vocabulary.encode(captions[turn % len(captions)]), vocabulary.end]
            owners.append(owner)
            rows.append((actions + [-1] * env.max_length)[: env.max_length])
    return torch.tensor(owners, device=env.device), torch.tensor(rows, device=env.device)
