"""M4C (Hu et al. 2020): one transformer over a question, objects and OCR tokens, with a pointer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.data.features import Batch
from rlcap.errors import RlcapError, require_shares, require_sizes
from rlcap.modeling.head import Head, WordHead, safe_log
from rlcap.modeling.layers import Linear, look_up, sinusoids
from rlcap.modeling.policy import Policy
from rlcap.modeling.regions import Groups, Memory, padding_of
from rlcap.modeling.unroll import at_least_float32
from rlcap.policies.m4c_inputs import Inputs, Part
from rlcap.policies.transformer_layers import JointLayer, layer_norm
from rlcap.text.copying import COPY_SLOTS, CopyVocabulary


class Copying(NamedTuple):
    """What the decoder needs of each example's OCR tokens, [examples, slots, ...]."""

    inputs: Tensor
    keys: Tensor
    padding: Tensor
    actions: Tensor
    """[examples, actions]: for each way to write a word, the one action that stands for it."""


class Context(NamedTuple):
    memories: list[Memory]
    copying: Copying


class M4C(Policy):
    """The inputs never see the answer, so they go through the transformer once."""

    vocabulary: CopyVocabulary
    reads_text = True
    weights_depend_on = ("heads", "fasttext", "bert")

    def __init__(
        self,
        vocabulary: CopyVocabulary,
        feature_sizes: Mapping[str, int],
        width: int = 128,
        layers: int = 2,
        heads: int = 4,
        pointer: bool = True,
        fasttext: str | None = None,
        bert: str | None = None,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(vocabulary, feature_sizes)
        require_sizes(width=width, layers=layers, heads=heads)
        require_shares(dropout=dropout)
        if width % heads:
            raise RlcapError(f"policy.width={width} must be a multiple of heads={heads}")
        self.width, self.pointer, self.dropout = width, pointer, nn.Dropout(dropout)
        self.inputs = Inputs(feature_sizes, width, fasttext, bert)
        self.layers = nn.ModuleList(
            JointLayer(width, heads, 4 * width, dropout) for _ in range(layers)
        )
        self.word_norm, self.copy_norm, self.output_norm = (layer_norm(width) for _ in range(3))
        self.classifier = WordHead(width, vocabulary)
        self.pointer_query, self.pointer_key = Linear(width, width), nn.Linear(width, width)
        self.head = _Head(width)

    @classmethod
    def settle(cls, settings: dict[str, Any]) -> dict[str, Any]:
        paths = {name: Path(str(settings[name])).expanduser() for name in ("fasttext", "bert")}
        found = {name: path for name, path in paths.items() if settings[name] and path.exists()}
        return settings | {name: str(path.resolve()) for name, path in found.items()}

    @classmethod
    def examples_of(cls, data: Dataset) -> Dataset:
        return data.per_question() if data.has_questions else M4CCaptioner.examples_of(data)

    def calibrate(self, data: Dataset) -> None:
        self.inputs.calibrate(data)

    def encode(self, batch: Batch) -> Context:
        parts = self.inputs(batch)
        vectors, real = (torch.cat(one, 1) for one in zip(*parts, strict=True))
        examples, rows = Groups(real.nonzero()[:, 0], len(batch)), self.dropout(vectors[real])
        packed, memories = examples.pad(real[real]), []
        for layer in self.layers:
            rows, memory = layer.read_inputs(rows, examples, packed)  # type: ignore[operator]
            memories.append(memory)
        outputs = rows.new_zeros(vectors.shape).index_put((real,), rows)
        return Context(memories, self.prepare_copying(batch, parts[-1], outputs))

    def start(self, context: Context) -> list[Tensor]:
        """Each layer's keys and values of the words so far."""
        return [one.keys.new_empty(len(one.keys), 0, 2 * self.width) for one in context.memories]

    def step(
        self, context: Context, state: list[Tensor], tokens: Tensor, owners: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        words = self.embed(context.copying, tokens, owners, state[0].shape[1])
        examples, caches = Groups(owners, len(context.copying.keys)), []
        for layer, memory, cache in zip(self.layers, context.memories, state, strict=True):
            words, cache = layer.read_word(words, cache, memory, examples)  # type: ignore[operator]
            caches.append(cache)
        return self.choose(context.copying, words, owners), caches

    def prepare_copying(self, batch: Batch, ocr: Part, outputs: Tensor) -> Copying:
        """`outputs` are the transformer's for all inputs, of which the OCR tokens are the last."""
        vocabulary, tokens = self.vocabulary, ocr.real.shape[1]
        actions = torch.arange(len(vocabulary)).repeat(len(batch), 1)
        for row, words in zip(actions.numpy(), batch.ocr.words, strict=True):
            own = vocabulary.beside(words)
            for slot, word in enumerate(words, vocabulary.first_slot):
                row[[slot, vocabulary.action(word)]] = own.action(word)
        keys = self.pointer_key(self.output_norm(outputs[:, outputs.shape[1] - tokens :]))
        inputs = F.pad(self.copy_norm(ocr.vectors), (0, 0, 0, 1))  # There may be no token at all.
        padding = padding_of(ocr.real & self.pointer)
        return Copying(inputs, keys * self.width**-0.5, padding, actions.to(batch.device))

    def embed(self, copying: Copying, tokens: Tensor, owners: Tensor, time: int) -> Tensor:
        """A fixed word comes back as its row of the classifier, and a copy as its OCR input."""
        slots = tokens - self.vocabulary.first_slot
        copies = copying.inputs[owners, slots.clamp(0, copying.keys.shape[1])]
        words = self.word_norm(look_up(self.word_vectors(), tokens, self))
        words = copies.where(((slots >= 0) & (slots < COPY_SLOTS))[:, None], words)
        return self.dropout(words + sinusoids(torch.full_like(tokens[:1], time), words))

    def choose(self, copying: Copying, words: Tensor, owners: Tensor) -> Tensor:
        """The head's input: the output, beside the probability of each action.

        The paper scores each way to write a word by a sigmoid of its own. Here they share a
        softmax and are summed, so that a word has one probability for a policy gradient.
        """
        outputs, examples = self.output_norm(words), Groups(owners, len(copying.keys))
        scores = examples.pack(examples.pad(self.pointer_query(outputs)) @ copying.keys.mT)
        scores = at_least_float32(scores) + copying.padding[owners]
        scores = F.pad(scores, (0, COPY_SLOTS - scores.shape[1]), value=-torch.inf)
        special, _, fixed = at_least_float32(self.classifier(outputs)).tensor_split(
            [self.vocabulary.first_slot, self.vocabulary.first_word], 1
        )
        ways = torch.cat([special, scores, fixed], 1).softmax(1)
        summed = torch.zeros_like(ways).scatter_add(1, copying.actions[owners], ways)
        return torch.cat([outputs, summed], 1)

    def word_vectors(self) -> Tensor:
        return self.classifier.weight.T


class M4CCaptioner(M4C):
    """M4C-Captioner (Sidorov et al. 2020): the same, with no question."""

    @classmethod
    def examples_of(cls, data: Dataset) -> Dataset:
        if data.features.ocr is None:
            raise RlcapError(
                f"M4C copies words from the photograph, and {data.source} has no OCR tokens; "
                "prepare it with --ocr"
            )
        return data


class _Head(Head):
    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width

    def forward(self, outputs: Tensor) -> Tensor:
        probabilities = outputs[:, self._width :]
        return safe_log(probabilities).where(probabilities > 0, -torch.inf)

    def summary(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self._width]
