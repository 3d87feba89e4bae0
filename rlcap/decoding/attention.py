"""Where a policy looked at each word."""

import numpy as np
import torch
from torch import Tensor

from rlcap.data.features import Batch
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.vision.drawing import Trace


@torch.no_grad()
def attention_by_word(
    policy: Policy, batch: Batch, actions: Tensor
) -> list[list[tuple[str, np.ndarray]]]:
    """Write one caption an example again, from its `actions`, and note each word's weights.

    The list is empty for a policy that shows no attention.
    """
    owners = torch.arange(len(batch), device=batch.device)
    tree = PrefixTree.reading(policy.eval(), batch, owners, actions, keep_states=True)
    if policy.attention(tree.state) is None:
        return []
    weights = tree.along(policy.attention).float().cpu().numpy()  # type: ignore[arg-type]
    silent, spell = (-1, policy.vocabulary.end), policy.vocabulary.decode
    return [
        [(spell([action]), own[time]) for time, action in enumerate(row) if action not in silent]
        for row, own in zip(actions.tolist(), weights, strict=True)
    ]


def trace_attention(policy: Policy, batch: Batch, actions: Tensor) -> list[Trace]:
    """The node that each word looked at most."""
    captions = attention_by_word(policy, batch, actions)
    return [[(word, int(weights.argmax())) for word, weights in own] for own in captions]
