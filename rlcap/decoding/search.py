"""Looking for a policy's likeliest caption: greedy decoding and beam search."""

import torch
from torch import Tensor

from rlcap.data.dataset import Batch, Features
from rlcap.errors import require_range
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree

_ROWS_AT_ONCE = 512


@torch.no_grad()
def decode(
    policy: Policy,
    features: Features,
    examples: Tensor,
    max_length: int,
    hardware: Hardware,
    beam: int = 1,
) -> Tensor:
    """One caption an example, as actions [examples, max_length] that are padded with -1."""
    require_range("the beam", beam, 1, whole=True)
    policy.eval()
    with hardware.autocast():
        parts = [
            beam_search(policy, Batch(features, part, hardware.device), max_length, beam)
            for part in examples.split(max(_ROWS_AT_ONCE // beam, 1))
        ]
    return torch.cat(parts)


def beam_search(policy: Policy, batch: Batch, max_length: int, beam: int) -> Tensor:
    """The finished caption with the highest log-probability. A beam of 1 is greedy decoding."""
    size, device = len(batch), batch.device
    examples = torch.arange(size, device=device)
    tree = PrefixTree(policy, batch, examples.repeat_interleave(beam))
    scores = torch.full((size, beam), -torch.inf, device=device)
    scores[:, 0] = 0
    written = torch.full((size * beam, max_length), -1, device=device)
    best, best_scores = written[:size].clone(), torch.full((size,), -torch.inf, device=device)

    for time in range(max_length):
        # Only a beam's own best few actions can be among the best of its example.
        probabilities = tree.probabilities()
        width = min(beam, probabilities.shape[1])
        top, top_actions = probabilities.topk(width)
        offers = torch.full((size * beam, width), -torch.inf, device=device)
        offers[tree.live] = scores.view(-1, 1)[tree.live] + top.log().float()[tree.nodes]
        offered = torch.zeros_like(offers, dtype=torch.long)
        offered[tree.live] = top_actions[tree.nodes]

        scores, taken = offers.view(size, -1).topk(beam)
        parents = (taken // width + examples[:, None] * beam).flatten()
        actions = offered.view(size, -1).gather(1, taken)
        written = written[parents]
        written[:, time] = actions.flatten()

        finished = (actions == policy.vocabulary.end) | (time == max_length - 1)
        top_score, slot = scores.where(finished, -torch.inf).max(1)
        better = top_score > best_scores
        best[better] = written[examples * beam + slot][better]
        best_scores = best_scores.maximum(top_score)
        # Scores only fall, so a beam that is behind a finished caption cannot win.
        continuing = ~finished & (scores > best_scores[:, None])
        if not continuing.any():
            break
        tree.advance(actions.flatten(), continuing.flatten(), parents)
    return best
