"""What rlcap is timed against: ImageCaptioning.pytorch, or a plain PyTorch loop.

Both take action ids in which 0 starts and ends a caption, and references as arrays of them.
"""

import contextlib
import io
import pickle
import sys
import tempfile
from abc import ABC, abstractmethod
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from pycocoevalcap.cider.cider_scorer import CiderScorer, precook
from torch import Tensor, nn

from rlcap.data.dataset import Dataset
from rlcap.policies.icp_weights import UNKNOWN, Words
from rlcap.text.vocabulary import WordVocabulary

MAX_LENGTH = 20
SAMPLES = 5


def make_peer(checkout: Path | None, data: Dataset, vocabulary: WordVocabulary) -> "Peer":
    return Reference(checkout, data, vocabulary) if checkout else PlainLoop(data, vocabulary)


def as_text(actions: np.ndarray) -> str:
    """Ids up to and including the first 0."""
    ends = np.flatnonzero(actions == 0)
    return " ".join(map(str, actions[: ends[0] + 1] if len(ends) else actions))


class Renumbered:
    """One of our vocabularies as ImageCaptioning.pytorch numbers it: 0, the words, and UNK."""

    def __init__(self, vocabulary: WordVocabulary) -> None:
        self._ours, self.words = vocabulary, Words([*vocabulary.words, UNKNOWN])
        self.ix_to_word = {str(n): word for n, word in enumerate(self.words.spellings, 1)}
        self.unknown = len(self.ix_to_word)
        # By action. The last entry is for our padding, -1.
        self.numbers = torch.tensor([0, 0, self.unknown, *range(1, self.unknown), 0])

    def __len__(self) -> int:
        return self.unknown + 1

    def encode(self, caption: str) -> list[int]:
        return self.numbers[self._ours.encode(caption)].tolist()


class Peer(ABC):
    name: str
    model: Any

    def __init__(self, data: Dataset, vocabulary: WordVocabulary | Renumbered) -> None:
        self.features = torch.tensor(data.features.pooled)
        self.references: dict[int, np.ndarray] = {}
        self.frequencies: dict[tuple[str, ...], float] = defaultdict(float)
        self.lengths: list[float] = []
        for index in data.split("train").tolist():
            rows = [vocabulary.encode(caption) for caption in data.examples[index].captions]
            padded = np.array([(row + [0] * MAX_LENGTH)[:MAX_LENGTH] for row in rows[:SAMPLES]])
            self.references[index] = padded
            for ngram in {ngram for row in padded for ngram in precook(as_text(row))}:
                self.frequencies[ngram] += 1

    def labels(self, examples: list[int]) -> tuple[Tensor, Tensor]:
        """References between a start and an end token, and which places count."""
        rows = np.stack([np.resize(self.references[i], (SAMPLES, MAX_LENGTH)) for i in examples])
        labels = nn.functional.pad(torch.from_numpy(rows), (1, 1))
        return labels, (torch.arange(MAX_LENGTH + 2) < (labels > 0).sum(2, True) + 2).float()

    @abstractmethod
    def loss(self, examples: list[int], kind: str) -> Tensor:
        """`kind` is xe, greedy or leave_one_out."""

    @abstractmethod
    def reward(self, examples: list[int], actions: Tensor) -> np.ndarray:
        """CIDEr-D of an equal number of captions for each example."""


class Reference(Peer):
    """ImageCaptioning.pytorch's models, losses and reward, called unchanged."""

    name = "ImageCaptioning.pytorch"

    def __init__(
        self,
        checkout: Path,
        data: Dataset,
        vocabulary: WordVocabulary | Renumbered,
        caption_model: str = "newfc",
        **settings: Any,
    ) -> None:
        """`settings` take the place of its options' defaults."""
        super().__init__(data, vocabulary)
        self._data = data
        sys.path += [str(checkout), str(checkout / "cider")]
        from captioning import models
        from captioning.modules.loss_wrapper import LossWrapper
        from captioning.utils import opts, rewards

        with patch.object(sys, "argv", ["train.py", "--caption_model", caption_model]):
            self._options: Namespace = opts.parse_opt()
        vars(self._options).update(
            vocab={str(action): "word" for action in range(1, len(vocabulary))},
            vocab_size=len(vocabulary) - 1,
            fc_feat_size=self.features.shape[1],
            att_feat_size=self.features.shape[1],
            max_length=MAX_LENGTH,
            train_sample_n=SAMPLES,
            structure_loss_type="new_self_critical",
        )
        vars(self._options).update(settings)
        self.model = models.setup(self._options)
        self._losses, self._rewards = LossWrapper(self.model, self._options), rewards
        with tempfile.TemporaryDirectory() as folder:
            table = {"document_frequency": self.frequencies, "ref_len": len(self.references)}
            Path(folder, "frequencies.p").write_bytes(pickle.dumps(table))
            rewards.init_scorer(f"{folder}/frequencies")
        self.model.register_forward_hook(self._note_length)

    def loss(self, examples: list[int], kind: str) -> Tensor:
        labels, masks = self.labels(examples) if kind == "xe" else (None, None)
        references = [self.references[index] for index in examples]
        pooled, regions, real = self.see(self._data, examples)
        inputs = pooled, regions, labels, masks, real
        self.model.train()
        flags = kind == "greedy", kind == "leave_one_out", False
        with contextlib.redirect_stdout(io.StringIO()):
            return self._losses(*inputs, references, torch.arange(len(examples)), *flags)["loss"]

    def reward(self, examples: list[int], actions: Tensor) -> np.ndarray:
        references = [self.references[index] for index in examples]
        with contextlib.redirect_stdout(io.StringIO()):
            return self._rewards.get_scores(references, actions, self._options)

    def see(self, data: Dataset, examples: list[int]) -> tuple[Tensor, Tensor, Tensor | None]:
        """What its loader gives: no regions unless it attends, and no mask unless it needs one."""
        batch = data.batch(torch.tensor(examples), torch.device("cpu"))
        if not self._options.use_att:
            return batch.pooled, torch.zeros(len(examples), 0, 0), None
        regions, real = batch.regions
        return batch.pooled, regions, None if real.all() else real.float()

    @torch.no_grad()
    def decode(self, data: Dataset, examples: list[int], beam: int) -> Tensor:
        """With the settings of its evaluation."""
        settings = {"beam_size": beam, "sample_n": 1, "suppress_UNK": 1}
        return self.model.eval()(*self.see(data, examples), opt=settings, mode="sample")[0]

    def _note_length(self, model: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, tuple) and model.training:
            self.lengths.append((output[0] > 0).sum(1).float().mean().item())


class PlainLoop(Peer):
    """NIC and SCST as a tutorial would write them, with pycocoevalcap's CIDEr-D."""

    name = "a plain loop"

    def __init__(self, data: Dataset, vocabulary: WordVocabulary) -> None:
        super().__init__(data, vocabulary)
        self.model = nn.ModuleDict(
            {
                "image": nn.Linear(self.features.shape[1], 512),
                "words": nn.Embedding(len(vocabulary), 512),
                "lstm": nn.LSTMCell(512, 512),
                "logits": nn.Linear(512, len(vocabulary)),
            }
        )

    def loss(self, examples: list[int], kind: str) -> Tensor:
        given = self.labels(examples)[0].flatten(0, 1)[:, 1:] if kind == "xe" else None
        actions, log_probs = self._write(examples, SAMPLES, given)
        if kind == "xe":
            return -log_probs.sum() / log_probs.count_nonzero()
        self.lengths.append((actions > 0).sum(1).float().mean().item())
        rewards = torch.tensor(self.reward(examples, actions)).view(-1, SAMPLES)
        if kind == "greedy":
            with torch.no_grad():
                greedy = self._write(examples, 1)[0]
            baselines = torch.tensor(self.reward(examples, greedy))[:, None]
        else:
            baselines = (rewards.sum(1, keepdim=True) - rewards) / (SAMPLES - 1)
        return -((rewards - baselines).view(-1, 1) * log_probs).sum() / log_probs.count_nonzero()

    def reward(self, examples: list[int], actions: Tensor) -> np.ndarray:
        scorer = CiderScorer()
        owners = np.repeat(examples, len(actions) // len(examples))
        for owner, row in zip(owners, actions.numpy(), strict=True):
            scorer += (as_text(row), [as_text(reference) for reference in self.references[owner]])
        scorer.document_frequency = self.frequencies
        return np.array(scorer.compute_cider())

    def _write(
        self, examples: list[int], each: int, given: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Follow `given`, or sample, or with one caption an example take the best words."""
        model = self.model
        state = model.lstm(model.image(self.features[examples]).repeat_interleave(each, 0))
        token = torch.zeros(len(examples) * each, dtype=torch.long)
        writing, actions, log_probs = token == 0, [], []
        while writing.any() and len(actions) < MAX_LENGTH:
            state = model.lstm(model.words(token), state)
            scores = model.logits(state[0]).float().log_softmax(1)
            if given is not None:
                token = given[:, len(actions)]
            else:
                token = scores.argmax(1) if each == 1 else scores.exp().multinomial(1)[:, 0]
            log_probs.append(scores.gather(1, token[:, None])[:, 0] * writing)
            actions.append(token * writing)
            writing = writing & (token != 0)
        return torch.stack(actions, 1), torch.stack(log_probs, 1)
