"""Layers for a policy's `step`, which compute each weight's gradient once for all time steps.

Autograd would form a weight-sized gradient at every word and add them up, which costs more
than the arithmetic. Here each step only notes its input and its output's gradient. The steps
all depend on one `_AfterAllSteps` node, so autograd runs that last, and it multiplies once.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from rlcap.modeling.products import Product
from rlcap.modeling.unroll import Unroll, at_least_float32, for_products

# Takes every step's inputs and output gradients, and gives the parameters' gradients.
Differentiate = Callable[[Tensor, Tensor], tuple[Tensor | None, ...]]

# Once steps hold this many times a weight's size, copying more of them together gains nothing.
_WORTH_A_PRODUCT = 6
_WORTH_A_SEARCH = 1 << 18


class Linear(nn.Linear):
    """`nn.Linear`, for use at every time step."""

    def forward(self, input: Tensor) -> Tensor:
        unroll = Unroll.current()
        if unroll is None:
            return super().forward(input)
        product, tape = unroll.remember(self, self._begin)
        input = input.to(product.weight.dtype)
        if unroll.outputs and self in unroll.outputs and torch.is_grad_enabled():
            return tape.record(torch.cat(unroll.outputs.pop(self)), input, product.weight)
        output = product(input.detach())
        if unroll.outputs is not None and not torch.is_grad_enabled():
            unroll.outputs.setdefault(self, []).append(output)
        return tape.record(output, input, product.weight)

    def _begin(self) -> tuple[Product, "_Tape"]:
        bias = None if self.bias is None else for_products(self.bias)

        def differentiate(inputs: Tensor, gradients: Tensor) -> tuple[Tensor | None, ...]:
            return gradients.T @ inputs, None if bias is None else gradients.sum(0)

        product = Product(for_products(self.weight), bias)
        return product, _Tape(differentiate, self.weight, self.bias)


class WordLinear(Linear):
    """A `Linear` over word embeddings, which multiplies once for each distinct word."""

    def words(self, tokens: Tensor, embeddings: Tensor) -> Tensor:
        """`self(embeddings[tokens])`, where `embeddings` is [vocabulary, width]."""
        unroll = Unroll.current()
        if unroll is None:
            return self(embeddings[tokens])
        if unroll.fixed:
            return self(look_up(embeddings, tokens, self))
        table = unroll.remember((self, "words"), lambda: _WordTable(self, embeddings, unroll))
        return table.look_up(tokens)


def look_up(embeddings: Tensor, tokens: Tensor, owner: nn.Module) -> Tensor:
    """`embeddings[tokens]`, for use at every time step by `owner`, which has one such table."""
    unroll = Unroll.current()
    if unroll is None or not torch.is_grad_enabled():
        return embeddings[tokens]

    def differentiate(tokens: Tensor, gradients: Tensor) -> tuple[Tensor]:
        return (torch.zeros_like(embeddings).index_add_(0, tokens, gradients.to(embeddings)),)

    tape = unroll.remember((owner, "look_up"), lambda: _Tape(differentiate, embeddings))
    return tape.record(embeddings.detach()[tokens], tokens)


def lstm_update(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The new hidden and cell state, from summed gate inputs in the order of `nn.LSTMCell`."""
    input, forget, candidate, output = at_least_float32(gates).chunk(4, dim=-1)
    cell = torch.addcmul(forget.sigmoid() * cell, input.sigmoid(), tanh(candidate))
    return output.sigmoid() * tanh(cell), cell


def sinusoids(positions: Tensor, like: Tensor) -> Tensor:
    """The sines and cosines of Vaswani et al. 2017, [positions, the width of `like`]."""
    width = like.shape[1]
    evens = torch.arange(0, width, 2, device=like.device)
    rates = 10_000 ** -(evens.to(at_least_float32(like[:0])) / width)
    angles = positions[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width].to(like)


def tanh(input: Tensor) -> Tensor:
    # PyTorch's sigmoid is three times as fast as its tanh on a CPU.
    return (input + input).sigmoid_().mul(2).sub_(1)


class _WordTable:
    """The outputs of a `WordLinear` for the words that one pass has met so far."""

    def __init__(self, layer: WordLinear, embeddings: Tensor, unroll: Unroll) -> None:
        product, _ = unroll.remember(layer, layer._begin)
        weight, bias, vectors = product.weight, product.bias, embeddings.detach()

        def differentiate(tokens: Tensor, gradients: Tensor) -> tuple[Tensor | None, ...]:
            words, places = tokens.unique(return_inverse=True)
            by_word = weight.new_zeros(len(words), len(weight), dtype=vectors.dtype)
            by_word = by_word.index_add_(0, places, gradients.to(by_word)).to(weight.dtype)
            for_vectors = torch.zeros_like(vectors)
            for_vectors[words] = (by_word @ weight).to(vectors.dtype)
            for_weight = by_word.T @ vectors[words].to(weight.dtype)
            return for_weight, None if bias is None else by_word.sum(0), for_vectors

        self._project = lambda words: product(vectors[words].to(weight.dtype))
        self._tape = _Tape(differentiate, layer.weight, layer.bias, embeddings)
        self._slots = torch.full((len(vectors),), -1, device=vectors.device)
        self._outputs = weight.new_empty(256, len(weight))
        self._used = 0
        if unroll.upcoming_tokens is not None:
            self._add(unroll.upcoming_tokens)

    def look_up(self, tokens: Tensor) -> Tensor:
        self._add(tokens)
        return self._tape.record(self._outputs.index_select(0, self._slots[tokens]), tokens)

    def _add(self, tokens: Tensor) -> None:
        new = tokens[self._slots[tokens] < 0]
        if not len(new):
            return
        new = new.unique()
        start, self._used = self._used, self._used + len(new)
        if self._used > len(self._outputs):
            self._outputs.resize_(2 * self._used, self._outputs.shape[1])
        self._outputs[start : self._used] = self._project(new)
        self._slots[new] = torch.arange(start, self._used, device=new.device)


class _Tape:
    """Connects one layer's steps to autograd."""

    def __init__(self, differentiate: Differentiate, *parameters: Tensor | None) -> None:
        self._notes: list[tuple[Tensor, Tensor]] = []
        with torch.enable_grad():  # The first step may have none, and a later one still need it.
            self._link = _AfterAllSteps.apply(self._notes, differentiate, *parameters)

    def record(self, output: Tensor, input: Tensor, weight: Tensor | None = None) -> Tensor:
        """Make `output` differentiable. `weight` leads its gradient back to `input`."""
        if not torch.is_grad_enabled():
            return output
        return _Step.apply(input, self._link, weight, self._notes, [output])


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, link: Tensor, weight: Tensor, notes: list, output: list[Tensor]
    ) -> Tensor:
        # The output comes in a list so that autograd takes it as new, and not as a view.
        ctx.save_for_backward(input, weight)
        ctx.notes, ctx.is_fixed = notes, (unroll := Unroll.current()) and unroll.fixed
        return output[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        shape, rows = input.shape, None if ctx.is_fixed else _rows_with_gradient(gradient, weight)
        if rows is not None:
            input, gradient = input.index_select(0, rows), gradient.index_select(0, rows)
        if ctx.needs_input_grad[1]:
            last = gradient.ndim - 2
            ctx.notes.append((input.detach().flatten(0, max(last, 0)), gradient.flatten(0, last)))
        for_input = gradient @ weight if ctx.needs_input_grad[0] else None
        if rows is not None and for_input is not None:
            for_input = for_input.new_zeros(shape).index_copy_(0, rows, for_input)
        return for_input, None, None, None, None


def _rows_with_gradient(gradient: Tensor, weight: Tensor | None) -> Tensor | None:
    """Greedy captions and those with no advantage have none. None where keeping all is quicker."""
    if (
        weight is None
        or not weight.is_cpu
        or weight.numel() < _WORTH_A_SEARCH
        or gradient.ndim != 2
    ):
        return None
    if gradient[:, 0].count_nonzero() > len(gradient) - 3:
        return None
    return gradient.abs().amax(1).nonzero()[:, 0]


class _AfterAllSteps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, notes: list, differentiate: Differentiate, *parameters: Tensor) -> Tensor:
        ctx.notes, ctx.differentiate = notes, differentiate
        ctx.enough = _WORTH_A_PRODUCT * parameters[0].numel()
        return parameters[0].new_empty(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        parts = (ctx.differentiate(*joined) for joined in _join(ctx.notes, ctx.enough))
        totals = [None if part is None else at_least_float32(part) for part in next(parts)]
        for more in parts:
            totals = [
                t if t is None else t.add_(part) for t, part in zip(totals, more, strict=True)
            ]
        return None, None, *totals


def _join(notes: list[tuple[Tensor, Tensor]], enough: int) -> Iterator[list[Tensor]]:
    """Empty `notes` into blocks of about `enough` numbers."""
    while notes:
        block, size = [], 0
        while notes and size < enough:
            block.append(notes.pop())
            size += sum(part.numel() for part in block[-1])
        yield [torch.cat(part) if part[1:] else part[0] for part in zip(*block, strict=True)]
