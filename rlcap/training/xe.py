"""Cross-entropy: maximise the likelihood of the references."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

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

    def loss(self, update: Update) -> Loss:
        return negative_log_likelihood(update, *reference_actions(update, self.samples))


def negative_log_likelihood(update: Update, owners: Tensor, actions: Tensor) -> Loss:
    """With dropout. An unknown word is read as input, but never taught."""
    policy = update.policy.train()
    log_probs = policy.score(update.batch, owners, actions)
    banned = torch.tensor(policy.vocabulary.banned, dtype=torch.long, device=actions.device)
    taught = (actions >= 0) & ~torch.isin(actions, banned)
    return Loss(-(log_probs * taught).sum(), taught.sum().clamp(min=1))


def reference_actions(update: Update, most: int) -> tuple[Tensor, Tensor]:
    """Each reference's example in the batch, and its actions [references, time], padded with -1.

    A reference that is cut off at the length limit has no end action.
    """
    env, owners, rows = update.env, [], []
    for owner, index in enumerate(update.batch.indices.tolist()):
        captions = env.data.examples[index].captions
        first = index + update.epoch * most
        for turn in range(first, first + min(most, len(captions))):
            actions = [*env.vocabulary.encode(captions[turn % len(captions)]), env.vocabulary.end]
            owners.append(owner)
            rows.append((actions + [-1] * env.max_length)[: env.max_length])
    return torch.tensor(owners, device=env.device), torch.tensor(rows, device=env.device)
