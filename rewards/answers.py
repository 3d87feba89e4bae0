"""How right an answer is: VQA accuracy (Antol et al. 2015) and ANLS (Biten et al. 2019)."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from rapidfuzz.distance.Levenshtein import normalized_similarity

from rlcap.rewards.metric import Score

_MARKS = ';/[]"{}()=+\\_-><@`!'
_NUMBERS = "zero one two three four five six seven eight nine ten".split()
_CONTRACTIONS = """
ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't hadn't've hasn't
haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am might've mightn't
mightn't've must've mustn't needn't not've o'clock oughtn't shan't she'd've should've shouldn't
shouldn't've somebody'd've somebody'll somebody's someone'd someone'd've someone'll someone's
something'd something'd've something'll that's there'd there'd've there're there's they'd
they'd've they'll they're they've 'twas wasn't we'd've we've weren't what'll what're what's what've
when's where'd where's where've who'd who'd've who'll who's who've why'll why're why's won't
would've wouldn't wouldn't've y'all y'all'd've y'all'll you'd you'd've you'll you're you've
""".split()
_RESPELLED = {
    **{w[: at.start()] + w[at.end() :]: w for w in _CONTRACTIONS for at in re.finditer("'", w)},
    **{word: str(number) for number, word in enumerate(_NUMBERS)},
    "none": "0",
}
_AGREEING = 3


@lru_cache(maxsize=1 << 17)
def normalize_answer(answer: str) -> str:
    """As TextVQA's evaluator does."""
    text = re.sub("[,?]", "", answer.lower()).replace("'s", " 's")
    text = re.sub("[\t\n]", " ", text.strip())
    plain = {ord(m): "" if f" {m}" in text or f"{m} " in text else " " for m in _MARKS}
    words = re.sub(r"\.(?!\d)", "", text.translate(plain)).split()
    return " ".join(_RESPELLED.get(word, word) for word in words if word not in ("a", "an", "the"))


class AnswerMetric(ABC):
    """Calling it gives a reward, and `score` an evaluation."""

    name: str
    signature: str

    @abstractmethod
    def measure(self, answer: str, references: Sequence[str]) -> float: ...

    def __call__(self, captions: Sequence[str], answers: Sequence[Sequence[str]]) -> list[float]:
        return list(map(self.measure, captions, answers))

    def score(self, captions: Sequence[str], answers: Sequence[Sequence[str]]) -> Score:
        return Score.mean(self.signature, np.array(self(captions, answers)))


class VqaAccuracy(AnswerMetric):
    """Full marks if three people agree, averaged over leaving each person out."""

    name, signature = "VQA", "VQA|normalisation:textvqa"

    def measure(self, answer: str, references: Sequence[str]) -> float:
        people = len(references)
        agree = list(map(normalize_answer, references)).count(normalize_answer(answer))
        if people <= _AGREEING:  # Three others could never agree.
            return float(agree > 0)
        return (
            agree * min((agree - 1) / _AGREEING, 1) + (people - agree) * min(agree / _AGREEING, 1)
        ) / people


class Anls(AnswerMetric):
    """One less the edit distance to the nearest reference, over the longer length."""

    name, signature = "ANLS", "ANLS|threshold:0.5"

    def measure(self, answer: str, references: Sequence[str]) -> float:
        ours = answer.lower().strip()
        best = max(normalized_similarity(ours, one.lower().strip()) for one in set(references))
        return best if best >= 0.5 else 0.0
