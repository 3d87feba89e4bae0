"""All captions of a photograph as one sequence, in which a token sees only its own caption."""

from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlcap.modeling.regions import Groups
from rlcap.policies.hub.language import Language
from rlcap.policies.hub.prompts import Prompt


class Tips(NamedTuple):
    """The last token of each caption in progress."""

    nodes: Tensor
    """Its number among all that the tree has been given, from 1. The prompt is 0."""
    sees: Tensor | None
    """[captions, cached tokens]"""


class TokenTree:
    """So the prompt is read once, and the key-value cache is never copied or reordered.

    Steps have no gradient. `replay` reads all their tokens again in one pass, which is quicker
    and smaller than going back through each step.
    """

    def __init__(self, language: Language, prompts: Sequence[Prompt], checkpointing: bool) -> None:
        self._language, self._checkpointing = language, checkpointing
        tokens, is_image, images = zip(*prompts, strict=True)
        self._real = pad_sequence([own >= 0 for own in tokens], True)
        self._lengths = self._real.sum(1)
        self._vectors, self._images = language.embed(pad_sequence(list(tokens), True)), None
        if language.attends_across:
            self._images = torch.stack(images)
        else:
            places = pad_sequence(list(is_image), True)[:, :, None]
            self._vectors = self._vectors.masked_scatter(
                places, torch.cat(images).to(self._vectors)
            )
        self._levels: list[tuple[Tensor, Tensor, Tensor]] = []
        self._node_count = 0
        self._first: Tensor | None = None
        self._prompt_cache: Any = None
        self._cache: Any = None

    def __len__(self) -> int:
        return len(self._real)

    def begin(self, owners: Tensor, deferred: bool) -> tuple[Tensor, Tips]:
        """What the head gets for a caption's first token. If `deferred`, only `replay` computes."""
        roots = torch.zeros_like(owners)
        if deferred:
            return self._vectors.new_empty(len(owners), 0), Tips(roots, None)
        from transformers import DynamicCache

        # Its activations serve the gradient too, unless memory is to be saved.
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self._checkpointing):
            states, cache = self._language.read(*self._prompt(), self._images, DynamicCache())
            self._first = self._last_of_prompt(states)
            self._prompt_cache, self._cache = cache, _branch(cache)
            outputs = self._language.finish(self._first[owners]).detach()
        return outputs, Tips(roots, self._real[owners])

    @torch.no_grad()
    def grow(self, tips: Tips, tokens: Tensor, owners: Tensor) -> tuple[Tensor, Tips]:
        positions = self._lengths[owners] + len(self._levels)
        self._levels.append((tokens, owners, tips.nodes))
        nodes = torch.arange(1, len(tokens) + 1, device=tokens.device) + self._node_count
        self._node_count += len(tokens)
        if tips.sees is None:
            return self._vectors.new_empty(len(owners), 0), Tips(nodes, None)
        groups = Groups(owners, len(self))
        sees = torch.cat([tips.sees, F.one_hot(groups.ranks).bool()], 1)
        vectors, positions, mask = map(groups.pad, (self._language.embed(tokens), positions, sees))
        mask[:, :, 0] = True  # Some kernels give NaN for padding that sees nothing.
        states, self._cache = self._language.read(
            vectors, positions, mask, self._images, self._cache
        )
        return self._language.finish(groups.pack(states)), Tips(nodes, sees)

    def replay(self) -> Tensor | None:
        """The outputs of `begin` and of every `grow`, with gradient, unless those will do."""
        if self._first is not None and not torch.is_grad_enabled():
            return None
        self._cache = None
        (vectors, positions, sees), unpack = self._captions()
        if self._first is not None and not self._checkpointing:
            first, states = self._first, vectors
            if self._levels:
                cache = _branch(self._prompt_cache)
                states, _ = self._language.read(vectors, positions, sees, self._images, cache)
        else:
            self._prompt_cache = None
            *prompt, prompt_sees = self._prompt()
            sees = torch.cat([F.pad(prompt_sees, (0, vectors.shape[1])), sees], 1)
            whole = torch.cat([prompt[0], vectors], 1), torch.cat([prompt[1], positions], 1)
            with self._language.checkpointing() if self._checkpointing else nullcontext():
                states, _ = self._language.read(*whole, sees, self._images, None)
            first, states = self._last_of_prompt(states), states[:, self._real.shape[1] :]
        return self._language.finish(torch.cat([first, states[unpack]]))

    def _prompt(self) -> tuple[Tensor, Tensor, Tensor]:
        count, length = self._real.shape
        positions = torch.arange(length, device=self._real.device)
        causal = positions[:, None] >= positions
        return self._vectors, positions.expand(count, -1), causal & self._real[:, None]

    def _last_of_prompt(self, states: Tensor) -> Tensor:
        return states[torch.arange(len(self), device=states.device), self._lengths - 1]

    def _captions(self) -> tuple[tuple[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]:
        """Every node after its example's prompt, and where each one stands."""
        nothing = (self._lengths[:0],) * 3
        tokens, owners, _ = map(torch.cat, zip(nothing, *self._levels, strict=True))
        is_own = F.one_hot(owners, len(self))
        places = (is_own.cumsum(0) * is_own).sum(1) - 1
        most = int(is_own.sum(0).max())
        # A node sees what its parent does, and itself.
        paths = F.pad(places[:, None] == torch.arange(most, device=places.device), (0, 0, 1, 0))
        start = 1
        for _, _, parents in self._levels:
            paths[start : start + len(parents)] |= paths[parents]
            start += len(parents)

        def table(values: Tensor) -> Tensor:
            return values.new_zeros(len(self), most, *values.shape[1:]).index_put_(
                (owners, places), values
            )

        positions = self._lengths[owners] + paths[1:].sum(1) - 1
        sees = torch.cat([self._real[:, None].expand(-1, most, -1), table(paths[1:])], 2)
        return (self._language.embed(table(tokens)), table(positions), sees), (owners, places)


def _branch(cache: Any) -> Any:
    """A cache that can grow on its own. It shares the tensors, which are never changed in place."""
    tensors = (part for layer in cache for part in layer if isinstance(part, Tensor))
    return deepcopy(cache, {id(tensor): tensor for tensor in tensors})
