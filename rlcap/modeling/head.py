"""From a policy's outputs to a distribution over actions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from rlcap.modeling.unroll import Unroll, at_least_float32, for_products
from rlcap.text.vocabulary import Vocabulary

MOST_PROBABILITIES = 1 << 25
"""How many probabilities a pass keeps for its gradient. It recomputes more in chunks."""


class Head(nn.Module, ABC):
    """Sampling and the gradient both go through `forward`, so they share one distribution."""

    @abstractmethod
    def forward(self, outputs: Tensor) -> Tensor:
        """Logits [rows, actions], minus infinity for an action that cannot be taken."""

    def probabilities(self, outputs: Tensor, temperature: float = 1.0) -> Tensor:
        return _softmax(self(outputs), temperature)

    def summary(self, outputs: Tensor) -> Tensor:
        """The part of the outputs that a critic reads."""
        return outputs

    def log_probs(
        self,
        outputs: Tensor,
        rows: Tensor,
        actions: Tensor,
        temperature: float = 1.0,
        known: Sequence[Tensor] | None = None,
    ) -> Tensor:
        """The log-probability of each action after its row of `outputs`, with gradient.

        `known` is an optional short cut: `probabilities(outputs)` in consecutive blocks.
        """
        return safe_log(self.probabilities(outputs, temperature)[rows, actions])


class LinearHead(Head):
    """`outputs @ weight + bias`, where the vocabulary's banned tokens have no probability."""

    weight: Tensor
    bias: Tensor
    ban: Tensor

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        ban = torch.zeros(len(vocabulary))
        ban[list(vocabulary.banned)] = -torch.inf
        self.register_buffer("ban", ban, persistent=False)

    def forward(self, outputs: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return torch.addmm((self.bias + self.ban).to(outputs), outputs, self.weight)
        weight, bias = self._operands()
        return torch.addmm(bias, outputs.to(weight.dtype), weight)

    def log_probs(
        self,
        outputs: Tensor,
        rows: Tensor,
        actions: Tensor,
        temperature: float = 1.0,
        known: Sequence[Tensor] | None = None,
    ) -> Tensor:
        softmax = _ChunkedSoftmax(*self._operands(), outputs, temperature, known)
        return _LogProbs.apply(outputs, self.weight, self.bias, rows, actions, softmax)

    def _operands(self) -> tuple[Tensor, Tensor]:
        def make() -> tuple[Tensor, Tensor]:
            weight = for_products(self.weight)
            return weight, (self.bias + self.ban).detach().to(weight)

        return (Unroll.current() or Unroll()).remember(self, make)


class WordHead(LinearHead):
    """A linear layer over a fixed vocabulary."""

    def __init__(self, width: int, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        # [width, words], since a few rows multiply faster with it than with the transpose.
        self.weight = nn.Parameter(torch.randn(width, len(vocabulary)) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(len(vocabulary)))

    @torch.no_grad()
    def calibrate(self, captions: Sequence[str], vocabulary: Vocabulary) -> None:
        """Start from the words' frequencies, which the bias would take long to learn."""
        actions = [a for caption in captions for a in (*vocabulary.encode(caption), vocabulary.end)]
        counts = torch.from_numpy(np.array(actions)).bincount(minlength=len(vocabulary)) + 1
        self.bias.copy_((counts / counts.sum()).log())


class _ChunkedSoftmax:
    """softmax((outputs @ weight + bias) / temperature), kept if small, else made in chunks."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        outputs: Tensor,
        temperature: float,
        known: Sequence[Tensor] | None,
    ) -> None:
        self.weight, self.bias, self.temperature = weight, bias, temperature
        self.outputs = outputs.detach().to(weight.dtype)
        self.chunk_rows = max(MOST_PROBABILITIES // len(bias), 1)
        self._kept: Tensor | None = None
        if len(outputs) <= self.chunk_rows:
            self._kept = torch.cat(list(known)) if known else self.rows(slice(None))

    def rows(self, rows: Tensor | slice) -> Tensor:
        if self._kept is None:
            logits = torch.addmm(self.bias, self.outputs[rows], self.weight)
            return _softmax(logits, self.temperature)
        return self._kept[rows] if isinstance(rows, slice) else self._kept.index_select(0, rows)


class _LogProbs(torch.autograd.Function):
    """The gradient of log softmax is (one-hot - probabilities), so no logits are stored."""

    @staticmethod
    def forward(
        ctx: Any,
        outputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        rows: Tensor,
        actions: Tensor,
        softmax: _ChunkedSoftmax,
    ) -> Tensor:
        ctx.save_for_backward(rows, actions)
        ctx.softmax = softmax
        chosen = at_least_float32(bias.new_empty(len(rows)))
        for start in range(0, len(outputs), softmax.chunk_rows):
            stop = start + softmax.chunk_rows
            inside = (rows >= start) & (rows < stop)
            chosen[inside] = softmax.rows(slice(start, stop))[rows[inside] - start, actions[inside]]
        return safe_log(chosen)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, actions), softmax = ctx.saved_tensors, ctx.softmax
        # Greedy baselines and captions with no advantage have no gradient, and cost nothing.
        needed = gradient.nonzero()[:, 0]
        gradient, actions = gradient[needed] / softmax.temperature, actions[needed]
        needed_rows, places = rows[needed].unique(return_inverse=True)
        totals = gradient.new_zeros(len(needed_rows)).index_add_(0, places, gradient)

        for_outputs = torch.zeros_like(softmax.outputs)
        for_weight = for_bias = None
        for start in range(0, max(len(needed_rows), 1), softmax.chunk_rows):
            stop = start + softmax.chunk_rows
            chunk, inside = needed_rows[start:stop], (places >= start) & (places < stop)
            for_logits = softmax.rows(chunk).mul_(-totals[start:stop, None])
            picked = places[inside] - start, actions[inside]
            for_logits.index_put_(picked, gradient[inside], accumulate=True)
            for_bias = _add(for_bias, for_logits.sum(0))
            for_logits = for_logits.to(softmax.weight.dtype)
            for_outputs[chunk] = for_logits @ softmax.weight.T
            if ctx.needs_input_grad[1]:
                for_weight = _add(for_weight, softmax.outputs[chunk].T @ for_logits)
        return for_outputs, for_weight, for_bias, None, None, None


def _add(total: Tensor | None, part: Tensor) -> Tensor:
    return at_least_float32(part) if total is None else total.add_(part)


def _softmax(logits: Tensor, temperature: float) -> Tensor:
    logits = at_least_float32(logits)
    return (logits if temperature == 1 else logits / temperature).softmax(-1)


def safe_log(probabilities: Tensor) -> Tensor:
    # Finite even for a banned action, so that a mask can multiply it away.
    return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()
