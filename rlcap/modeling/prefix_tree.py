"""Many captions in progress, with each distinct beginning computed once."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rlcap.data.dataset import Batch
from rlcap.modeling import head
from rlcap.modeling.unroll import Unroll

if TYPE_CHECKING:
    from rlcap.modeling.policy import Policy


class PrefixTree:
    """Steps a policy through a batch of captions, one level a token.

    Captions of one example that have the same tokens so far stand on the same node, and the
    policy sees one row a node. A finished caption stands on none. With gradients on, the
    tree keeps its activations, so `log_probs` needs no second pass.
    """

    def __init__(
        self,
        policy: "Policy",
        batch: Batch,
        owners: Tensor,
        temperature: float = 1.0,
        upcoming_tokens: Tensor | None = None,
    ) -> None:
        """`owners` gives each caption's example in `batch`."""
        self.live = torch.arange(len(owners), device=owners.device)
        """The captions that are still being written."""
        self.nodes = owners
        """The node on which each live caption stands."""
        self._policy, self._temperature = policy, temperature
        self._context = policy.encode(batch)
        self._owners = torch.arange(len(batch), device=owners.device)
        self._levels: list[tuple[Tensor, Tensor, Tensor]] = []
        self._node_count = 0
        self._probabilities: list[Tensor] = []
        start = torch.full_like(self._owners, policy.vocabulary.start)
        if upcoming_tokens is not None:
            upcoming_tokens = torch.cat([start, upcoming_tokens])
        self._unroll = Unroll(upcoming_tokens)
        with self._unroll.active():
            self._step(policy.start(self._context), start)

    def probabilities(self) -> Tensor:
        """The next action's distribution at each node, [nodes, actions]. Call it once a level."""
        with torch.no_grad(), self._unroll.active():
            probabilities = self._policy.head.probabilities(self._outputs, self._temperature)
        fits = self._node_count * probabilities.shape[1] <= head.MOST_PROBABILITIES
        if fits and torch.is_grad_enabled():
            self._probabilities.append(probabilities)
        else:
            self._probabilities.clear()
        return probabilities

    def advance(self, tokens: Tensor, continuing: Tensor, parents: Tensor | None = None) -> None:
        """Add a token to each `continuing` caption. Both tensors have one entry a caption.

        With `parents`, each caption first becomes a copy of that live caption, as beams do.
        """
        place = torch.zeros_like(tokens).index_put_((self.live,), self.nodes)
        self.live = continuing.nonzero()[:, 0]
        nodes = place[self.live if parents is None else parents[self.live]]
        branches, self.nodes = (nodes << 32 | tokens[self.live]).unique(return_inverse=True)
        trunks = branches >> 32
        self._owners = self._owners[trunks]
        with self._unroll.active():
            self._step(self._policy.select(self.state, trunks), branches & 0xFFFFFFFF)

    def log_probs(self, actions: Tensor) -> Tensor:
        """Log-probabilities [captions, time] of the actions taken, and 0 after each end."""
        outputs, captions, times, nodes = self._history()
        known = self._probabilities if len(self._probabilities) == len(self._levels) else None
        with self._unroll.active():
            chosen = self._policy.head.log_probs(
                outputs, nodes, actions[captions, times], self._temperature, known
            )
        return chosen.new_zeros(actions.shape).index_put((captions, times), chosen)

    @torch.no_grad()
    def outputs(self) -> Tensor:
        """The head's input for every action, [captions, time, width], and 0 after each end."""
        outputs, captions, times, nodes = self._history()
        shape = len(self._levels[0][1]), len(self._levels), outputs.shape[1]
        return outputs.new_zeros(shape).index_put_((captions, times), outputs[nodes])

    def _history(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Every node's output, and for every action its caption, time and node."""
        outputs, captions, nodes = (torch.cat(part) for part in zip(*self._levels, strict=True))
        times = torch.cat([torch.full_like(level[1], t) for t, level in enumerate(self._levels)])
        return outputs, captions, times, nodes

    def _step(self, state: Any, tokens: Tensor) -> None:
        self._outputs, self.state = self._policy.step(self._context, state, tokens, self._owners)
        self._levels.append((self._outputs, self.live, self.nodes + self._node_count))
        self._node_count += len(tokens)
