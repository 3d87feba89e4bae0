"""Looking for a policy's likeliest captions: greedy decoding and beam search."""

import torch
from torch import Tensor

from rlcap.data.features import Batch
from rlcap.decoding.sampling import likeliest
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree


def beam_search(
    policy: Policy,
    batch: Batch,
    max_length: int,
    beam: int,
    length_penalty: float = 0.0,
    count: int = 1,
) -> tuple[Tensor, Tensor]:
    """The best finished captions [examples, count, max_length], and their log-probabilities.

    They are ranked by log-probability / actions ** `length_penalty`. A beam of 1 is greedy
    decoding. Where fewer than `count` captions exist, the rest have minus infinity.
    """
    size, device = len(batch), batch.device
    examples = torch.arange(size, device=device)
    tree = PrefixTree(policy, batch, examples.repeat_interleave(beam))
    scores = torch.full((size, beam), -torch.inf, device=device)
    scores[:, 0] = 0
    written = torch.full((size * beam, max_length), -1, device=device)
    best = torch.full((size, count, max_length), -1, device=device)
    best_merits = torch.full((size, count), -torch.inf, device=device)

    for time in range(max_length):
        # Only a beam's own best few actions can be among the best of its example.
        probabilities = tree.probabilities()
        width = min(beam, probabilities.shape[1])
        top_actions = (
            probabilities.topk(width)[1] if width > 1 else likeliest(probabilities)[:, None]
        )
        top = probabilities.gather(1, top_actions)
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
        merits = scores.where(finished, -torch.inf) / (time + 1) ** length_penalty
        best_merits, places = torch.cat([best_merits, merits], 1).topk(count)
        best = torch.cat([best, written.view(size, beam, -1)], 1)[examples[:, None], places]
        # Scores only fall, so a beam can do no better than to keep its own to the length limit.
        continuing = ~finished & (scores / max_length**length_penalty > best_merits[:, -1:])
        if not continuing.any():
            break
        tree.advance(actions.flatten(), continuing.flatten(), parents)
    return best, best_merits * (best >= 0).sum(2).clamp(min=1) ** length_penalty
