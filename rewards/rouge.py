"""ROUGE-L (Lin 2004)."""

from rlcap.rewards.corpus import Array, Candidates, Corpus
from rlcap.rewards.metric import Metric

_BETA = 1.2


class RougeL(Metric):
    """An F-score of the best precision and best recall of the longest common subsequence."""

    name = "ROUGE_L"

    def __init__(self, corpus: Corpus) -> None:
        self.signature = f"ROUGE-L|{corpus.signature}|beta:{_BETA}"

    def __call__(self, candidates: Candidates) -> Array:
        return candidates.measure(_measure)


def _measure(candidates: Candidates) -> Array:
    xp, equal = candidates.corpus.xp, candidates.equal_words
    # The usual table, a row at a time: common[i] is the answer for i words of a reference.
    common = xp.zeros((len(equal) + 1, *equal.shape[2:]), dtype=xp.int16, device=equal.device)
    for word in range(equal.shape[1]):
        common[1:] = xp.maximum(common[1:], common[:-1] + equal[:, word])
        for doubling in range(len(equal).bit_length()):  # A running maximum.
            shift = 1 << doubling
            common[shift:] = xp.maximum(common[shift:], common[:-shift])
    precision = xp.max(common[-1], axis=0) / candidates.lengths.clip(min=1)
    recall = xp.max(common[-1] / candidates.reference_lengths.clip(min=1), axis=0)
    return (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision).clip(min=1e-20)
