"""Which node of its graph a policy attended to at each word."""

import torch
from torch import Tensor

from rlcap.data.dataset import Batch
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.vision.drawing import Trace


@torch.no_grad()
def trace_attention(policy: Policy, batch: Batch, actions: Tensor) -> list[Trace]:
    """Write one caption an example again, from its `actions`, and note where the policy looks."""
    is_word = (actions >= 0) & (actions != policy.vocabulary.end)
    tree = PrefixTree(policy.eval(), batch, torch.arange(len(batch), device=batch.device))
    nodes = torch.zeros_like(actions)
    for time in range(int(is_word.sum(1).max())):
        if time:
            tree.advance(actions[:, time - 1], is_word[:, time])
        nodes[tree.live, time] = policy.attention(tree.state).argmax(1)[tree.nodes]
    return [
        [(policy.vocabulary.decode([action]), node) for action, node in pairs[own].tolist()]
        for pairs, own in zip(torch.stack([actions, nodes], 2), is_word, strict=True)
    ]
