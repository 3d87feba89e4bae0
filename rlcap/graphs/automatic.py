"""Abstract scene graphs that nobody drew, from a photograph's predicted scene graph."""

import random
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from rlcap.graphs.asg import Graph, GraphObject, GraphRelation
from rlcap.graphs.matching import concept_of
from rlcap.graphs.parser import parse_literally
from rlcap.graphs.scene import FRAME, Prediction, areas

_ATTRIBUTE_COUNTS = (0, 0, 1, 1, 2)
_RELATED, _SETTING = 0.6, 0.75
_TRIES_A_GRAPH = 10


def sample_graphs(scene: Prediction, count: int, rng: random.Random) -> list[Graph]:
    """Up to `count` different sub-graphs, each of a subject and at most two relations.

    Large and certain objects come up most. A detector finds things but not their setting, so the
    whole frame may be one more object, as it is in training for a noun that has no box.
    """
    salience = scene.scores * np.sqrt(areas(scene.boxes)) + 1e-9
    graphs: dict[Graph, None] = {}
    for _ in range(_TRIES_A_GRAPH * count):
        [subject] = rng.choices(range(len(salience)), salience.tolist())
        boxes, own = [scene.boxes[subject].tolist()], scene.pairs[:, 0] == subject
        if own.any() and rng.random() < _RELATED:
            weights = scene.chances[own] * salience[scene.pairs[own, 1]] + 1e-18
            boxes += rng.choices(scene.boxes[scene.pairs[own, 1]].tolist(), weights)
        if len(boxes) == 1 or rng.random() < _SETTING:
            boxes.append(FRAME)
        objects = (GraphObject(tuple(b), (None,) * rng.choice(_ATTRIBUTE_COUNTS)) for b in boxes)
        relations = (GraphRelation(0, other) for other in range(1, len(boxes)))
        graphs[Graph(tuple(objects), tuple(relations), (1, 1))] = None
        if len(graphs) == count:
            break
    return list(graphs)


def ground_caption(
    words: Sequence[str], scene: Prediction, kinds_of: Callable[[str], Sequence[str]]
) -> Graph | None:
    """The caption's graph. Each object takes the best free box of its name, or else the frame.

    `kinds_of` gives the wider classes of a name, such as "person" for "surfer".
    """

    def same_word(ours: str, theirs: str) -> bool:
        return not concept_of(ours).isdisjoint(concept_of(theirs.rpartition(" ")[2]))

    def same_kind(ours: str, theirs: str) -> bool:
        return not {*kinds_of(ours)}.isdisjoint(kinds_of(theirs))

    parsed, boxes = parse_literally(list(words)), {}
    free = np.argsort(-scene.scores * areas(scene.boxes)).tolist()
    for fits, (number, one) in product((same_word, same_kind), enumerate(parsed.objects)):
        places = [box for box in free if fits(one.lemma, scene.names[box] or "")]
        if places and number not in boxes:
            free.remove(places[0])
            boxes[number] = tuple(scene.boxes[places[0]].round(4).tolist())
    objects = tuple(
        GraphObject(boxes.get(number, FRAME), tuple(dict.fromkeys(one.attributes)), one.lemma)
        for number, one in enumerate(parsed.objects)
    )
    relations = tuple(GraphRelation(a, b, name) for a, name, b in parsed.distinct_relations())
    place = f"the caption that starts {' '.join(words[:8])!r}"
    return Graph(objects, relations, (1, 1), place).for_caption() if objects else None
