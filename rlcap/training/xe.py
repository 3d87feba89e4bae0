"""Cross-entropy: maximise the likelihood of the references."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rlcap.training.trainer import Trainer, Update


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(Trainer):
    """Teacher forcing on up to `samples` references an image."""

    needs_warm_start: ClassVar[bool] = False

    epochs: float = 4
    learning_rate: float = 3e-3
    weight_decay: float = 0.1

    def loss(self, update: Update) -> Tensor:
        policy = update.policy.train()
        owners, actions = reference_actions(update, self.samples)
        log_probs = policy.score(update.batch, owners, actions)
        # An unknown word is read as input, but never taught.
        banned = torch.tensor(policy.vocabulary.banned, dtype=torch.long, device=actions.device)
        taught = (actions >= 0) & ~torch.isin(actions, banned)
        return -(log_probs * taught).sum() / taught.sum().clamp(min=1)


def reference_actions(update: Update, most: int) -> tuple[Tensor, Tensor]:
    """Each reference's example in the batch, and its actions [references, time], padded with -1.

    A reference that is cut off at the length limit has no end action.
    """
    env, owners, rows = update.env, [], []
    for owner, index in enumerate(update.batch.indices.tolist()):
        captions = env.data.examples[index].captions
        for chosen in torch.randperm(len(captions), generator=update.generator)[:most].tolist():
            actions = [*env.vocabulary.encode(captions[chosen]), env.vocabulary.end]
            owners.append(owner)
            rows.append((actions + [-1] * env.max_length)[: env.max_length])
    return torch.tensor(owners, device=env.device), torch.tensor(rows, device=env.device)
