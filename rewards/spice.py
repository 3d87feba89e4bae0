"""SPICE (Anderson et al. 2016) with rlcap's own parser. It is not the official figure."""

from functools import lru_cache

import numpy as np

from rlcap.graphs.matching import ConceptGraph, category_scores, spice
from rlcap.graphs.parser import parse
from rlcap.rewards.corpus import Candidates, Corpus
from rlcap.rewards.metric import Metric, Score
from rlcap.text.language import require_english
from rlcap.text.tokenizer import TOKENIZER, tokenize

# About six seconds of parsing. Larger data is parsed as it is met, so that training starts at once.
_MOST_PARSED_AHEAD = 10_000


class SpiceFast(Metric):
    """The F1 of a caption's objects, attributes and relations against those of its references."""

    name = "SPICE_fast"
    signature = f"SPICE_fast|tok:{TOKENIZER}|end:no|parser:rlcap-1"

    def __init__(self, corpus: Corpus) -> None:
        require_english(self.name, corpus.texts)
        self._texts = corpus.texts
        self._references: dict[int, ConceptGraph] = {}
        self._ahead = (
            corpus.documents.tolist() if len(corpus.documents) <= _MOST_PARSED_AHEAD else []
        )

    def __call__(self, candidates: Candidates) -> np.ndarray:
        while self._ahead:  # A reward's first call is its trial, before any update.
            self._reference_graph(self._ahead.pop())
        return np.array([spice(*graphs) for graphs in self._graphs(candidates)])

    def scores(self, candidates: Candidates) -> dict[str, Score]:
        rows = [
            {self.name: spice(*graphs)}
            | {f"{self.name}_{kind}": value for kind, value in category_scores(*graphs).items()}
            for graphs in self._graphs(candidates)
        ]
        return {
            name: Score.mean(self.signature, np.array([row[name] for row in rows]))
            for name in rows[0]
        }

    def _graphs(self, candidates: Candidates) -> list[tuple[ConceptGraph, ConceptGraph]]:
        return [
            (_caption_graph(tuple(words)), self._reference_graph(example))
            for words, example in zip(candidates.tokens, candidates.examples.tolist(), strict=True)
        ]

    def _reference_graph(self, example: int) -> ConceptGraph:
        if example not in self._references:
            graphs = (parse(tokenize(text)) for text in self._texts[example])
            self._references[example] = ConceptGraph([t for g in graphs for t in g.tuples()])
        return self._references[example]


@lru_cache(maxsize=4096)  # A tuned policy writes the same few captions again and again.
def _caption_graph(words: tuple[str, ...]) -> ConceptGraph:
    return ConceptGraph(parse(words).tuples())
