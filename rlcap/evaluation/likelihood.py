"""Scores from the probability that a policy gives the references (Vinyals et al. 2015)."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from rlcap.data.dataset import Dataset
from rlcap.modeling.policy import Policy
from rlcap.rewards.metric import Score


def perplexity(policy: Policy, data: Dataset, examples: Tensor) -> Score:
    """A token's, over whole references with their end. Unknown words are read, but not counted."""
    owners, captions = _references(policy, data, examples)
    statistics = torch.zeros(2, len(examples), dtype=torch.float64)
    statistics.index_add_(
        1, owners, _likelihoods(policy, data, examples[owners], captions).double()
    )
    signature = f"perplexity|actions:{len(policy.vocabulary)}|end:yes|unknown:skipped"
    return Score(signature, _exp_mean(statistics.numpy()), statistics.numpy(), _exp_mean)


def ranking(policy: Policy, data: Dataset, examples: Tensor) -> dict[str, float]:
    """How well it finds an image's captions among all references, and a caption's image."""
    owners, captions = _references(policy, data, examples)
    each = tqdm(examples, "Ranking", unit="image", disable=None, delay=1)
    table = [_likelihoods(policy, data, one.expand(len(captions)), captions)[0] for one in each]
    return ranking_scores(torch.stack(table), owners)


def ranking_scores(log_probs: Tensor, owners: Tensor) -> dict[str, float]:
    """From log P(caption | image), [images, captions]. A tie counts against the right answer."""
    is_own = torch.arange(len(log_probs))[:, None] == owners
    # Divided by its mean over the images, a caption gains nothing from being short or common.
    lifts = log_probs - log_probs.logsumexp(0) + math.log(len(log_probs))
    scores: dict[str, float] = {}
    for sought, axis in (("caption", 1), ("image", 0)):
        best_own = lifts.where(is_own, -torch.inf).amax(axis, keepdim=True)
        ranks = 1 + ((lifts >= best_own) & ~is_own).sum(axis).numpy()
        scores |= {f"{sought}_R@{most}": float(np.mean(ranks <= most)) for most in (1, 10)}
        scores[f"{sought}_median_rank"] = float(np.median(ranks))
    return scores


def _references(policy: Policy, data: Dataset, examples: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Each one's place in `examples`, and its actions."""
    owners, captions = [], []
    for owner, index in enumerate(examples.tolist()):
        vocabulary = data.features.bind(policy.vocabulary, index)
        for caption in data.examples[index].captions:
            owners.append(owner)
            captions.append(torch.tensor([*vocabulary.encode(caption), vocabulary.end]))
    return torch.tensor(owners), captions


@torch.no_grad()
def _likelihoods(
    policy: Policy, data: Dataset, examples: Tensor, captions: Sequence[Tensor]
) -> Tensor:
    """[2, captions]: each one's log-probability for its example, and the tokens that count."""
    banned = torch.tensor(policy.vocabulary.banned, dtype=torch.long, device=policy.device)
    parts = []
    for rows in _pieces(len(captions), policy.rows_at_once):
        distinct, owners = examples[rows].unique_consecutive(return_inverse=True)
        actions = pad_sequence(list(captions[rows]), True, padding_value=-1).to(policy.device)
        batch = data.batch(distinct, policy.device)
        log_probs = policy.eval().score(batch, owners.to(policy.device), actions)
        counted = (actions >= 0) & ~torch.isin(actions, banned)
        parts.append(torch.stack([(log_probs * counted).sum(1), counted.sum(1)]).cpu())
    return torch.cat(parts, 1)


def _pieces(count: int, most: int) -> Iterator[slice]:
    return (slice(start, start + most) for start in range(0, count, most))


def _exp_mean(sums: np.ndarray) -> np.ndarray:
    return np.exp(-sums[0] / sums[1])
