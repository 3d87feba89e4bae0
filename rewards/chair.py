"""CHAIR (Rohrbach et al., 2018): the objects that a caption names and its image does not show.

`rlcap score` uses this file, so it does not import torch.
"""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlcap.data.example import Example
from rlcap.data.object_labels import labels_from_column, read_object_labels, read_synonyms
from rlcap.errors import RlcapError, name_some
from rlcap.folders import PathLike
from rlcap.rewards.metric import Score
from rlcap.rewards.object_names import COCO, VERSION, ObjectNames
from rlcap.text.language import require_english

if TYPE_CHECKING:
    from rlcap.data.dataset import Dataset

logger = logging.getLogger(__name__)

LabelFiles = PathLike | Sequence[PathLike]


class ChairPenalty:
    """Minus the number of times that a caption names an object which is not there."""

    def __init__(
        self, data: "Dataset", objects: LabelFiles | None = None, synonyms: PathLike | None = None
    ) -> None:
        self._examples, self._truth = data.examples, _Truth(data.examples, objects, synonyms)
        # Now, and not at the update that first draws one.
        self._truth.require([example for example in data.examples if example.split != "test"])
        self.signature = f"CHAIR_penalty|{self._truth.signature}"

    def __call__(self, captions: list[str], examples: list[int]) -> list[float]:
        present = [self._truth.present(self._examples[index]) for index in examples]
        pairs = zip(map(self._truth.names, captions), present, strict=True)
        return [float(-sum(label not in there for label in named)) for named, there in pairs]


def chair_scorer(
    examples: Sequence[Example], objects: LabelFiles | None, synonyms: PathLike | None = None
) -> Callable[[Sequence[str]], dict[str, Score]]:
    """Checks the labels, and gives a function that scores one caption for each example.

    With no `objects`, the labels come from the examples' column of that name.
    """
    truth = _Truth(examples, objects, synonyms)
    truth.require(examples)
    present = [truth.present(example) for example in examples]

    def scores(captions: Sequence[str]) -> dict[str, Score]:
        counts = [
            (len(named), sum(label not in there for label in named), len(there & {*named}))
            for named, there in zip(map(truth.names, captions), present, strict=True)
        ]
        mentions, wrong, found = np.array(counts, np.float64).T
        shown = np.array([len(there) for there in present], np.float64)
        return {
            "CHAIR_s": Score.mean(f"CHAIR_s|{truth.signature}", (wrong > 0).astype(np.float64)),
            "CHAIR_i": Score.pooled(f"CHAIR_i|{truth.signature}", wrong, mentions),
            "object_recall": Score.pooled(f"object_recall|{truth.signature}", found, shown),
        }

    return scores


class _Truth:
    """What each image shows: its labels, and the objects that its references name."""

    def __init__(
        self, examples: Sequence[Example], objects: LabelFiles | None, synonyms: PathLike | None
    ) -> None:
        require_english("CHAIR", [example.captions for example in examples])
        if objects is None:
            self._labels = labels_from_column(examples)
            if not self._labels.by_name:
                raise RlcapError(
                    "CHAIR needs object labels, and the data has no column 'objects'; "
                    "give a file, as in reward.chair.objects=instances.json"
                )
        else:
            files = objects if isinstance(objects, list | tuple) and objects else [objects]
            self._labels = read_object_labels([_path("objects", file) for file in files])
        classes = self._labels.categories.union(*self._labels.by_name.values())
        if not self._labels.categories and classes <= COCO.keys():
            classes = set(COCO)  # A few images need not show all 80.
        given = {} if synonyms is None else read_synonyms(_path("synonyms", synonyms))
        if unused := sorted(given.keys() - classes):
            logger.warning(f"No image has these labels of {synonyms}: {name_some(unused)}")
        classes |= given.keys()
        self.names = ObjectNames(classes, given)

        # With graphs, the references of one image are spread over several examples.
        self._references: dict[str, list[str]] = defaultdict(list)
        for example in examples:
            self._references[example.image] += example.captions
        self._present: dict[str, set[str]] = {}
        table = sorted((label, sorted(given.get(label, ()))) for label in classes)
        digest = hashlib.sha256(ascii(table).encode()).hexdigest()[:8]
        kind = "coco" if classes == COCO.keys() and not given else digest
        references = "yes" if any(self._references.values()) else "no"
        self.signature = f"names:{VERSION}|classes:{kind}({len(classes)})|references:{references}"

    def require(self, examples: Sequence[Example]) -> None:
        if unlabelled := {e.image: None for e in examples if self._labels.find(e) is None}:
            raise RlcapError(
                f"{self._labels.source} has no object labels for {len(unlabelled):,} of the "
                f"images: {name_some(list(unlabelled))} (it has names like "
                f"{next(iter(self._labels.by_name))!r}). For no objects, give an empty list"
            )

    def present(self, example: Example) -> set[str]:
        if example.image not in self._present:
            if (labels := self._labels.find(example)) is None:
                self.require([example])
            named = map(self.names, self._references[example.image])
            self._present[example.image] = set().union(labels or (), *named)
        return self._present[example.image]


def _path(setting: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not value:
        raise RlcapError(f"{setting} must name a file, not {value!r:.60}")
    return Path(value).expanduser()
