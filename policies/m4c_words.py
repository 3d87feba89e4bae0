"""Vectors for any word, known or not, from its letters and from pretrained models."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.errors import RlcapError
from rlcap.hub import loading
from rlcap.modeling.partly_trained import PartlyTrained

PHOC_WIDTH = 604
_LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789"
_BIGRAMS = (
    "th he in er an re es on st nt en at ed nd to or ea ti ar te ng al it as is ha et se ou of le "
    "sa ve ro ra ri hi ne me de co ta ec si ll so na li la el"
).split()
_LEVELS = [*((list(_LETTERS), 1, parts) for parts in (2, 3, 4, 5)), (_BIGRAMS, 2, 2)]
_BUCKETS, _NGRAM_WIDTH = 1 << 14, 64
_MOST_PRETRAINED_WORDS = 200_000
_BERT_LAYERS = 3


@lru_cache(maxsize=1 << 16)
def phoc(word: str) -> np.ndarray:
    """Which letters lie mostly in which half, third, quarter and fifth (Almazán et al. 2014)."""
    word = re.sub("[^a-z0-9]", "", word.lower())

    bits, offset = np.zeros(PHOC_WIDTH, bool), 0
    for units, size, parts in _LEVELS:
        for at in range(len(word) - size + 1):
            if (unit := word[at : at + size]) in units:
                for part in range(parts):  # In whole numbers, so that exact halves are exact.
                    start = max(at * parts, part * len(word))
                    stop = min((at + size) * parts, (part + 1) * len(word))
                    if 2 * (stop - start) >= size * parts:
                        bits[offset + part * len(units) + units.index(unit)] = True
        offset += parts * len(units)
    return bits


@lru_cache(maxsize=1 << 16)
def _ngram_buckets(word: str) -> list[int]:
    marked = f"<{word}>"
    ngrams = [marked, *(marked[at : at + n] for n in (3, 4) for at in range(len(marked) - n + 1))]
    return [zlib.crc32(ngram.encode(errors="replace")) % _BUCKETS for ngram in ngrams]


class WordFeatures(nn.Module):
    """A mean of letter n-grams, as in fastText but learned here; PHOC; any pretrained vector."""

    def __init__(self, fasttext: str | None) -> None:
        super().__init__()
        self.ngrams = nn.EmbeddingBag(_BUCKETS, _NGRAM_WIDTH)
        nn.init.normal_(self.ngrams.weight, std=0.05)
        self._fasttext = fasttext
        self.width = _NGRAM_WIDTH + PHOC_WIDTH + read_word_vectors(fasttext)[1].shape[1]

    def forward(self, words: Sequence[str]) -> Tensor:
        like = self.ngrams.weight
        buckets = list(map(_ngram_buckets, words))
        flat = torch.tensor([bucket for own in buckets for bucket in own], device=like.device)
        starts = torch.tensor([0, *map(len, buckets[:-1])], device=like.device).cumsum(0)
        rows, vectors = read_word_vectors(self._fasttext)
        fixed = np.stack(list(map(phoc, words))), vectors[[rows.get(word, -1) for word in words]]
        parts = self.ngrams(flat, starts), *(torch.from_numpy(part).to(like) for part in fixed)
        return torch.cat([F.normalize(part, dim=1) for part in parts], 1)


@lru_cache(maxsize=2)
def read_word_vectors(file: str | None) -> tuple[dict[str, int], np.ndarray]:
    """Each word's row of a `.vec` or GloVe text file. The last row, of zeros, is for all others."""
    if file is None:
        return {}, np.zeros((1, 0), np.float32)
    try:
        with Path(file).open(encoding="utf-8-sig") as stream:
            lines = [line.strip(" \n") for line in islice(stream, _MOST_PRETRAINED_WORDS)]
        lines = [line for line in lines if line and not re.fullmatch(r"\d+ \d+", line)]
        words, _, numbers = zip(*(line.partition(" ") for line in lines), strict=True)
        vectors = np.loadtxt(numbers, np.float32, comments=None, ndmin=2)
        if len(vectors) != len(words) or not np.isfinite(vectors).all():
            raise ValueError("a word lacks its numbers")
    except (OSError, ValueError) as error:
        raise RlcapError(
            f"policy.fasttext: cannot read {file} as UTF-8 lines of a word and its numbers, "
            f"as in a .vec file ({error})"
        ) from error
    rows = {word.lower(): row for row, word in reversed(list(enumerate(words)))}
    return rows, np.pad(vectors, ((0, 1), (0, 0)))


class Bert(nn.Module):
    """The first three layers of a pretrained text encoder, frozen."""

    def __init__(self, name: str, most_tokens: int) -> None:
        super().__init__()
        self.encoder = PartlyTrained(partial(_load_bert, name))
        with loading(f"policy.bert={name}") as transformers:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                name, trust_remote_code=False
            )
        self._most_tokens = most_tokens
        self.width: int = self.encoder.model.config.hidden_size

    @torch.no_grad()
    def forward(self, texts: list[str]) -> tuple[Tensor, Tensor]:
        """States [texts, tokens, width], and which of them are real."""
        inputs = self._tokenizer(
            texts, padding=True, truncation=True, max_length=self._most_tokens, return_tensors="pt"
        ).to(self.encoder.model.device)
        return self.encoder.model(**inputs).last_hidden_state, inputs["attention_mask"].bool()


def _load_bert(name: str) -> nn.Module:
    with loading(f"policy.bert={name}") as transformers:
        load = partial(transformers.AutoModel.from_pretrained, name, trust_remote_code=False)
        return load(num_hidden_layers=_BERT_LAYERS, dtype=torch.float32).requires_grad_(False)
