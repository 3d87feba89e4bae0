"""Writing and scoring captions with no shape that depends on their words.

Every caption takes every step, finished or not. That is more arithmetic than a `PrefixTree` does,
but the host never waits for a word, so on a GPU a whole pass is one CUDA graph.
"""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from rlcap.data.features import Batch
from rlcap.decoding import cuda_graphs
from rlcap.decoding.sampling import draw
from rlcap.modeling.policy import Policy
from rlcap.modeling.regions import Groups
from rlcap.modeling.unroll import Unroll, at_least_float32


class Written(NamedTuple):
    """[captions, max_length, ...], as a `PrefixTree` would give them."""

    log_probs: Tensor
    actions: Tensor
    outputs: Tensor


class FixedShapes:
    """Keeps the recordings of one learner."""

    def __init__(self, max_length: int) -> None:
        self._max_length = max_length
        self._recordings: dict[Hashable, cuda_graphs.Recording] = {}
        self._passes = 0

    def begin_loss(self) -> None:
        """The passes of one loss each need a recording of their own, to keep their activations."""
        self._passes = 0

    def write(
        self,
        policy: Policy,
        batch: Batch,
        noise: Tensor,
        temperature: float,
        prefix: Tensor | None = None,
        is_greedy: Tensor | None = None,
    ) -> Written:
        """From `noise` [captions, max_length, 2], where each example has as many captions."""
        given = noise.new_empty(len(noise), 0, dtype=torch.long) if prefix is None else prefix
        return self._run(policy, batch, temperature, self._at_full_length(given), noise, is_greedy)

    def score(
        self, policy: Policy, batch: Batch, owners: Tensor, actions: Tensor, temperature: float
    ) -> Tensor:
        """As `Policy.score`, for `owners` that never decrease."""
        groups = Groups(owners, len(batch))
        given = groups.pad(self._at_full_length(actions) + 1) - 1
        log_probs = self._run(policy, batch, temperature, given.flatten(0, 1)).log_probs
        return groups.pack(log_probs.view(given.shape))[:, : actions.shape[1]]

    def _at_full_length(self, actions: Tensor) -> Tensor:
        return F.pad(actions, (0, self._max_length - actions.shape[1]), value=-1)

    def _run(self, policy: Policy, batch: Batch, temperature: float, *rest: Any) -> Written:
        one_pass = _Pass(policy, len(batch), temperature)
        arguments = policy.encode(policy.see(batch)), *rest
        # A weight that autocast had converted earlier would be recorded as a constant.
        with _uncached_autocast(batch.device.type):
            if cuda_graphs.Recorder.suits(batch.device):
                return self._replay(one_pass, arguments)
            return one_pass(*arguments)

    def _replay(self, one_pass: "_Pass", arguments: tuple[Any, ...]) -> Written:
        weights, (leaves, nesting) = dict(one_pass.named_parameters()), tree_flatten(arguments)
        inputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)]

        def of_tensors(*tensors: Tensor) -> Written:
            given = iter(tensors)
            own_weights = {name: next(given) for name in weights}
            own = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            return torch.func.functional_call(one_pass, own_weights, tree_unflatten(own, nesting))

        self._passes += 1
        kinds = [(x.shape, x.dtype, x.requires_grad) if torch.is_tensor(x) else x for x in leaves]
        policy, mode = one_pass.policy, (torch.is_grad_enabled(), one_pass.temperature)
        key = self._passes, policy, policy.training, *mode, *kinds
        if key not in self._recordings:
            self._recordings[key] = cuda_graphs.Recording(of_tensors, [*weights.values()], inputs)
        return Written(*self._recordings[key](*weights.values(), *inputs))


def _uncached_autocast(kind: str) -> torch.autocast:
    precision = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
    return torch.autocast(kind, *precision, cache_enabled=False)


class _Pass(nn.Module):
    def __init__(self, policy: Policy, examples: int, temperature: float) -> None:
        super().__init__()
        self.policy, self._examples, self.temperature = policy, examples, temperature

    def forward(
        self, context: Any, given: Tensor, noise: Tensor | None = None, greedy: Tensor | None = None
    ) -> Written:
        """Take the `given` actions and, with `noise`, draw those that are -1."""
        policy, steps = self.policy, []
        rows = torch.arange(len(given), device=given.device)
        owners = rows // (len(given) // self._examples)
        tokens, writing = torch.full_like(rows, policy.vocabulary.start), rows >= 0
        with Unroll(fixed=True).active():
            state = policy.select(policy.start(context), owners)
            for time, actions in enumerate(given.unbind(1)):
                outputs, state = policy.step(context, state, tokens, owners)
                scores = (at_least_float32(policy.head(outputs)) / self.temperature).log_softmax(1)
                if noise is not None:
                    drawn = draw(scores.detach().exp(), rows, noise[:, time])
                    if greedy is not None:
                        drawn = scores.argmax(1).where(greedy, drawn)
                    actions = actions.where(actions >= 0, drawn).where(writing, -1)
                    writing = writing & (actions != policy.vocabulary.end)
                tokens, taken = actions.clamp(min=0), actions >= 0
                least = math.log(torch.finfo(scores.dtype).tiny)  # For a banned action.
                log_probs = scores.gather(1, tokens[:, None])[:, 0].clamp(min=least) * taken
                summary = policy.head.summary(outputs.detach()) * taken[:, None]
                steps.append((log_probs, actions, summary))
        return Written(*(torch.stack(part, 1) for part in zip(*steps, strict=True)))
