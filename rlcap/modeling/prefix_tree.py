"""Many captions in progress, with each distinct beginning computed once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rlcap.data.features import Batch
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
        keep_states: bool = False,
    ) -> None:
        self.owners = owners
        """Each caption's example in `batch`."""
        self.live = torch.arange(len(owners), device=owners.device)
        """The captions that are still being written."""
        self.nodes = owners
        """The node on which each live caption stands."""
        self._policy, self._temperature = policy, temperature
        self._context = policy.encode(policy.see(batch))
        self._owners = torch.arange(len(batch), device=owners.device)
        self._levels: list[tuple[Tensor, Tensor, Tensor]] = []
        self._states: list[Any] | None = [] if keep_states else None
        self._node_count = 0
        self._probabilities: list[Tensor] = []
        start = torch.full_like(self._owners, policy.vocabulary.start)
        if upcoming_tokens is not None:
            upcoming_tokens = torch.cat([start, upcoming_tokens])
        self._unroll = Unroll(upcoming_tokens)
        with self._unroll.active():
            self._step(policy.start(self._context), start)

    @classmethod
    def reading(
        cls, policy: "Policy", batch: Batch, owners: Tensor, actions: Tensor, **options: Any
    ) -> "PrefixTree":
        """A tree that has read given captions, which are padded with -1."""
        taken = actions >= 0
        tree = cls(policy, batch, owners, upcoming_tokens=actions[taken], **options)
        for time in range(1, int(taken.sum(1).max())):
            tree.advance(actions[:, time - 1], taken[:, time])
        return tree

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
        with self._unroll.active():
            outputs = self._policy.replay(self._context)
        if outputs is None:
            outputs = torch.cat([level[0] for level in self._levels])
        captions, times, nodes = self._history()
        known = self._probabilities if len(self._probabilities) == len(self._levels) else None
        with self._unroll.active():
            chosen = self._policy.head.log_probs(
                outputs, nodes, actions[captions, times], self._temperature, known
            )
        return chosen.new_zeros(actions.shape).index_put((captions, times), chosen)

    @torch.no_grad()
    def outputs(self) -> Tensor:
        """The head's input for every action, [captions, time, width], and 0 after each end."""
        return self._by_action([self._policy.head.summary(level[0]) for level in self._levels])

    def along(self, read: Callable[[Any], Tensor]) -> Tensor:
        """`read(state)` at every action, [captions, time, ...], and 0 after each end."""
        assert self._states is not None, "this needs `keep_states`"
        return self._by_action(list(map(read, self._states)))

    def _by_action(self, by_level: list[Tensor]) -> Tensor:
        values, (captions, times, nodes) = torch.cat(by_level), self._history()
        zeros = values.new_zeros(len(self.owners), len(by_level), *values.shape[1:])
        return zeros.index_put_((captions, times), values[nodes])

    def _history(self) -> tuple[Tensor, Tensor, Tensor]:
        """For every action, its caption, time and node."""
        _, captions, nodes = zip(*self._levels, strict=True)
        times = [torch.full_like(live, time) for time, live in enumerate(captions)]
        return torch.cat(captions), torch.cat(times), torch.cat(nodes)

    def _step(self, state: Any, tokens: Tensor) -> None:
        self._outputs, self.state = self._policy.step(self._context, state, tokens, self._owners)
        self._levels.append((self._outputs, self.live, self.nodes + self._node_count))
        self._node_count += len(tokens)
        if self._states is not None:
            self._states.append(self.state)
