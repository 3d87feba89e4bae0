"""A batch of finished captions, in each form that a reward may ask for."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rlcap.data.dataset import Dataset
from rlcap.data.example import Example
from rlcap.data.features import Features
from rlcap.errors import RlcapError
from rlcap.graphs.asg import Graph
from rlcap.rewards.corpus import NO_WORD, Candidates, Corpus
from rlcap.rewards.ngrams import ORDERS
from rlcap.text.tokenizer import tokenize
from rlcap.text.vocabulary import Vocabulary, WordVocabulary
from rlcap.text.word_ids import END, UNKNOWN

INPUTS = (
    "captions",
    "tokens",
    "references",
    "images",
    "image_ids",
    "examples",
    "ended",
    "device",
    "candidates",
)


class Setting:
    """What stays the same for all batches of a run."""

    def __init__(self, data: Dataset, vocabulary: Vocabulary, device: torch.device) -> None:
        self.data, self.vocabulary, self.device = data, vocabulary, device

    @cached_property
    def columns(self) -> set[str]:
        return {key for example in self.data.examples for key in example.columns}

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        features = self.data.features
        asked = features.questions
        optional = {
            "graphs": features.graphs,
            "questions": asked,
            "answers": asked,
            "ocr_tokens": features.ocr,
        }
        return (*INPUTS, *(name for name, table in optional.items() if table))

    def require_references(self) -> None:
        self.data.require_captions("it", "reward=similarity and reward=judge need none")

    @cached_property
    def corpus(self) -> Corpus:
        """References with their end token, and document frequencies from training alone."""
        self.require_references()
        return Corpus(
            [example.captions for example in self.data.examples],
            end_token=True,
            documents=self.data.split("train").tolist(),
            documents_name="train",
            device=None if self.device.type == "cpu" else self.device,
            read=self.data.words,
        )

    @cached_property
    def word_ids(self) -> Any:
        """Each action's word id, where actions are words. The last entry is for padding."""
        if type(self.vocabulary) is not WordVocabulary:
            return None
        ids = [UNKNOWN] * self.vocabulary.first_word
        ids[self.vocabulary.end] = END
        ids += [self.corpus.lexicon[word] for word in self.vocabulary.words]
        return self.corpus.array(np.array([*ids, NO_WORD], np.int32))


@dataclass(frozen=True)
class Episodes:
    """Each of the setting's `inputs` is computed only if asked for, and has one entry a caption.

    Rewards get copies, so one that changes its input harms neither the data nor other terms.
    """

    setting: Setting
    indices: Tensor
    """Each caption's example, on the CPU."""
    actions: Tensor
    """[captions, time]: the actions, with the end action if it came, and then -1."""

    def __len__(self) -> int:
        return len(self.indices)

    def provide(self, name: str) -> Any:
        if name in self.setting.inputs:
            return getattr(self, name)
        return [deepcopy(record.columns.get(name)) for record in self._records]

    def only(self, row: int) -> "Episodes":
        return Episodes(self.setting, self.indices[row : row + 1], self.actions[row : row + 1])

    @property
    def device(self) -> torch.device:
        return self.setting.device

    @property
    def examples(self) -> list[int]:
        return self.indices.tolist()

    @property
    def image_ids(self) -> list[int | str]:
        return [record.image_id for record in self._records]

    @property
    def captions(self) -> list[str]:
        return list(self._captions)

    @property
    def tokens(self) -> list[list[str]]:
        return [tokenize(caption) for caption in self._captions]

    @property
    def references(self) -> list[list[str]]:
        self.setting.require_references()
        return [list(record.captions) for record in self._records]

    @property
    def graphs(self) -> list[Graph | None]:
        return [record.graphs[0] for record in self._records]

    @property
    def questions(self) -> list[str]:
        return [record.questions[0].text for record in self._records]

    answers = references

    @property
    def ocr_tokens(self) -> list[list[str]]:
        return [[token.word for token in record.ocr or ()] for record in self._records]

    @property
    def ended(self) -> list[bool]:
        return (self.actions == self.setting.vocabulary.end).any(1).tolist()

    @property
    def images(self) -> list[Image.Image]:
        open_image = self.setting.data.open_image
        if open_image is None:
            raise RlcapError("this data has no photographs; prepare it with --images")
        opened = {index: open_image(index) for index in set(self.examples)}
        return [opened[index] for index in self.examples]

    @cached_property
    def candidates(self) -> Candidates:
        corpus, examples = self.setting.corpus, self.indices.numpy()
        if self.setting.word_ids is None:
            return corpus.candidates(self._captions, examples, np.array(self.ended))
        actions = self.actions
        if actions.shape[1] < ORDERS:
            actions = torch.nn.functional.pad(actions, (0, ORDERS), value=-1)
        words = self.setting.word_ids.take(corpus.array(actions).T)
        words[0] = corpus.xp.where(words[0] == END, NO_WORD, words[0])  # Silence earns nothing.
        return Candidates(corpus, words, examples, np.full(len(examples), len(words)))

    @property
    def _records(self) -> list[Example]:
        return [self.setting.data.examples[index] for index in self.examples]

    @cached_property
    def _captions(self) -> list[str]:
        setting = self.setting
        return spell(setting.vocabulary, self.actions, setting.data.features, self.indices)


def spell(
    vocabulary: Vocabulary, actions: Tensor, features: Features, examples: Tensor
) -> list[str]:
    """The text of each row of actions, which are padded with -1. Each has one of `examples`."""
    silent = (-1, vocabulary.end)
    return [
        features.bind(vocabulary, example).decode([a for a in row if a not in silent])
        for row, example in zip(actions.tolist(), examples.tolist(), strict=True)
    ]
