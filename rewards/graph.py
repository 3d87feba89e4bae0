"""Graph coverage: whether a caption says what its scene graph asks for. It needs no references."""

from functools import lru_cache
from typing import TYPE_CHECKING

from rlcap.errors import RlcapError
from rlcap.graphs.asg import Graph
from rlcap.graphs.coverage import coverage
from rlcap.graphs.parser import parse_literally
from rlcap.text.language import require_english
from rlcap.text.tokenizer import TOKENIZER

if TYPE_CHECKING:
    from rlcap.data.dataset import Dataset


class GraphCoverage:
    """With `labels=False` it goes by structure alone, as it does where a graph has no labels."""

    def __init__(self, labels: bool = True, data: "Dataset | None" = None) -> None:
        if data is not None:
            require_english("graph coverage", [example.captions for example in data.examples])
        if not isinstance(labels, bool):
            raise RlcapError(f"labels must be true or false, not {labels!r}")
        self._labels = labels
        matched_by = "labels" if labels else "structure"
        self.signature = f"graph_coverage|tok:{TOKENIZER}|parser:rlcap-literal-1|by:{matched_by}"

    def __call__(self, tokens: list[list[str]], graphs: list[Graph]) -> list[float]:
        pairs = zip(tokens, graphs, strict=True)
        return [_coverage(tuple(words), graph, self._labels) for words, graph in pairs]


# The terms of a reward, and the samples of a tuned policy, bring the same captions many times.
parse_once = lru_cache(maxsize=1 << 14)(parse_literally)


@lru_cache(maxsize=4096)
def _coverage(words: tuple[str, ...], graph: Graph, labels: bool) -> float:
    return coverage(words, parse_once(words), graph, labels)
