"""A weighted sum of terms, over the captions of one data set."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlcap.data.dataset import Dataset
from rlcap.rewards.episodes import Episodes, Setting
from rlcap.rewards.specs import RewardLike, TermSpec, parse_reward
from rlcap.rewards.term import Term, needs
from rlcap.stopwatch import timed
from rlcap.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Rewards:
    """One value a caption."""

    total: Tensor
    terms: dict[str, Tensor]
    """Each term before its weight."""


def examples_for(terms: Mapping[str, TermSpec], data: Dataset) -> Dataset:
    """`data` by graph or by question, if a term asks for those and no column has their name."""
    views = {"graphs": data.per_graph, "questions": data.per_question, "answers": data.per_question}
    for (name, spec), (input, view) in product(terms.items(), views.items()):
        if needs(name, spec, input) and not any(input in e.columns for e in data.examples):
            data = view(f"the reward {name!r}")
    return data


class Reward:
    """Scores finished captions. Building it tries every term, so a broken one fails at once."""

    def __init__(
        self, reward: RewardLike, data: Dataset, vocabulary: Vocabulary, device: torch.device
    ) -> None:
        self._setting = Setting(data, vocabulary, device)
        self._specs = parse_reward(reward)
        self.weights = {name: spec.weight for name, spec in self._specs.items()}
        here = {name: spec for name, spec in self._specs.items() if not spec.elsewhere}
        self.terms = [Term(*named, self._setting) for named in here.items()]
        self._try_out()

    @timed("reward")
    def __call__(self, examples: Tensor, actions: Tensor) -> Rewards:
        """`actions` is [captions, time], padded with -1, and `examples` is on the CPU."""
        episodes = Episodes(self._setting, examples, actions)
        pending = {name: s.elsewhere(episodes) for name, s in self._specs.items() if s.elsewhere}
        values = {term.name: term(episodes) for term in self.terms}
        values = {name: values[name] if name in values else pending[name]() for name in self._specs}
        weighted = [
            values[name] if w == 1 else w * values[name] for name, w in self.weights.items()
        ]
        return Rewards(sum(weighted[1:], weighted[0]), values)

    def _try_out(self) -> None:
        """Score what training may bring: references, a caption that was cut off, an empty
        one, and an example that lacks a column that a term asks for."""
        data, vocabulary = self._setting.data, self._setting.vocabulary
        examples = data.split("train")[:4].tolist()
        used = [(index, e) for index, e in enumerate(data.examples) if e.split != "test"]
        for column in {name for term in self.terms for name in term.inputs} & self._setting.columns:
            examples += [index for index, e in used if e.columns.get(column) is None][:1]
        texts = [(data.examples[index].captions or ["A photograph."])[0] for index in examples]
        spelled = list(map(vocabulary.encode, texts))
        written = [[a for a in actions if a not in vocabulary.banned] for actions in spelled]
        rows = [[*actions, vocabulary.end] for actions in written]
        rows += [rows[0][:1], [vocabulary.end]]
        actions = pad_sequence([torch.tensor(row) for row in rows], True, padding_value=-1)
        self(torch.tensor(examples + examples[:1] * 2), actions.to(self._setting.device))
