"""Recording a function's kernels once, with those of its gradient, and replaying them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

T = TypeVar("T")
Function = Callable[..., tuple[Tensor, ...]]

_REHEARSALS = 2


class Recorder:
    """All that needs a GPU. The tests put a recorder of CPU operations in its place."""

    def __init__(self, device: torch.device) -> None:
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    @classmethod
    def suits(cls, device: torch.device) -> bool:
        return device.type == "cuda"

    def rehearse(self, work: Callable[[], object]) -> None:
        """Libraries set themselves up on first use, which cannot be recorded."""
        torch.cuda.synchronize(self._stream.device)
        with torch.cuda.stream(self._stream):
            for _ in range(_REHEARSALS):
                work()
        torch.cuda.synchronize(self._stream.device)

    def record(self, work: Callable[[], T]) -> tuple[T, Callable[[], None]]:
        """The tensors that `work` gives, and what fills them anew from the same inputs."""
        graph = torch.cuda.CUDAGraph()
        # The thread that prefetches features may pin memory meanwhile.
        recording = torch.cuda.graph(
            graph, self._pool, self._stream, capture_error_mode="thread_local"
        )
        with torch.cuda.device(self._stream.device), recording:
            result = work()
        return result, graph.replay


class Recording:
    """A function of tensors that never waits for the device. Its first output may have a gradient.

    Each call overwrites the activations of the last, so its backward pass must come first.
    """

    def __init__(
        self, function: Function, weights: Sequence[Tensor], inputs: Sequence[Tensor]
    ) -> None:
        """It reads `weights` where they lie, and copies of `inputs`."""
        copies = [weight.detach() for weight in weights] + [one.detach().clone() for one in inputs]
        for copy, original in zip(copies, [*weights, *inputs], strict=True):
            copy.requires_grad_(original.requires_grad and torch.is_grad_enabled())
        self.inputs, device = copies, inputs[0].device
        recorder = Recorder(device)

        def rehearsal() -> None:
            output = function(*copies)[0]
            self._differentiate(output, torch.zeros_like(output))

        # The first replay is to draw the dropout that any other would.
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            recorder.rehearse(rehearsal)
            self.outputs, self.forward = recorder.record(lambda: function(*copies))
        self.output_gradient = torch.zeros_like(self.outputs[0])
        if self.outputs[0].requires_grad:
            self.gradients, self.backward = recorder.record(
                lambda: self._differentiate(self.outputs[0], self.output_gradient)
            )

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """From the weights, and then the inputs."""
        return _Replay.apply(self, *tensors)

    def _differentiate(self, output: Tensor, gradient: Tensor) -> list[Tensor | None]:
        if not output.requires_grad:
            return []
        wanted = [one for one in self.inputs if one.requires_grad]
        with torch.autocast(output.device.type, enabled=False):
            found = iter(torch.autograd.grad(output, wanted, gradient, allow_unused=True))
        return [next(found) if one.requires_grad else None for one in self.inputs]


class _Replay(torch.autograd.Function):
    """It hands out copies. Autograd may keep a gradient, which the next replay would change."""

    @staticmethod
    def forward(ctx: Any, recording: Recording, *tensors: Tensor) -> tuple[Tensor, ...]:
        for own, given in zip(recording.inputs, tensors, strict=True):
            if own.data_ptr() != given.data_ptr():
                own.copy_(given)
        recording.forward()
        ctx.recording, outputs = recording, tuple(one.clone() for one in recording.outputs)
        ctx.mark_non_differentiable(*outputs[1:])
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        ctx.recording.output_gradient.copy_(gradient)
        ctx.recording.backward()
        return None, *(one if one is None else one.clone() for one in ctx.recording.gradients)
