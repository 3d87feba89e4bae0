"""Graphs from Flickr30k Entities: the parser finds the objects, and Entities their boxes."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from rlcap.data.entity_files import read_entity_files
from rlcap.data.example import Example
from rlcap.errors import RlcapError, name_some
from rlcap.graphs.asg import Box, Graph, GraphObject, GraphRelation, Size, enclose
from rlcap.graphs.parser import parse_literally
from rlcap.text.tokenizer import tokenize

logger = logging.getLogger(__name__)

_PHRASE = re.compile(r"\[/EN#(\d++)[^\s\[]*\s([^\[\]]*)\]")
# Entities corrected some sentences. Two captions of one image are rarely as alike as this.
_LEAST_LIKENESS = 0.75


class _Sentence(NamedTuple):
    words: list[str]
    boxes: list[Box | None]
    """For each word, the box of the phrase that it is in."""


def add_entity_graphs(examples: Sequence[Example], source: Path) -> None:
    """Give a graph to each caption that Entities has. An object with no box gets the frame's."""
    if any(any(example.graphs) for example in examples):
        raise RlcapError("these captions have graphs of their own; leave out --entities")
    # Flickr8k's file names add a suffix to the photograph's number.
    ids = [PurePosixPath(example.image).stem.partition("_")[0] for example in examples]
    files = read_entity_files(source, {f"{i}.{kind}" for i in ids for kind in ("xml", "txt")})
    absent, boxed = [], 0
    for example, key in zip(examples, ids, strict=True):
        if f"{key}.xml" not in files or f"{key}.txt" not in files:
            absent.append(example.image)
            continue
        try:
            size, chains = _read_boxes(files[f"{key}.xml"])
            lines = files[f"{key}.txt"].decode("utf-8-sig").splitlines()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise RlcapError(f"{source}: cannot read {key}.xml and .txt ({error})") from error
        sentences = [_read_sentence(line, chains) for line in lines]
        example.graphs = []
        for caption in example.captions:
            graph, found = _ground(tokenize(caption), sentences, size, f"{source}, {key}.xml")
            example.graphs.append(graph)
            boxed += found

    graphs = [graph for example in examples for graph in example.graphs if graph]
    if not graphs:
        raise RlcapError(
            f"{source} has none of these captions; Flickr30k Entities holds Annotations/<id>.xml "
            f"and Sentences/<id>.txt, where the id of {examples[0].image} is {ids[0]}"
        )
    if absent:
        logger.warning(f"{source} lacks {len(absent):,} images: {name_some(absent)}")
    objects = sum(len(graph.objects) for graph in graphs)
    captions = sum(len(example.captions) for example in examples)
    logger.info(
        f"{len(graphs):,} of {captions:,} captions have a graph. {boxed / objects:.1%} of their "
        f"{objects:,} objects found a box, and the others take the whole frame."
    )


def _ground(
    words: list[str], sentences: Sequence[_Sentence], size: Size, place: str
) -> tuple[Graph | None, int]:
    """A caption's graph, and how many of its objects found a box."""
    parsed, boxes = parse_literally(words), _boxes_of_words(words, sentences)
    if not parsed.objects or boxes is None:
        return None, 0
    found = [boxes[one.position] for one in parsed.objects]
    objects = [
        GraphObject(box or (0, 0, *size), tuple(dict.fromkeys(one.attributes)), one.lemma)
        for one, box in zip(parsed.objects, found, strict=True)
    ]
    relations = [GraphRelation(a, b, name) for a, name, b in parsed.distinct_relations()]
    return Graph(tuple(objects), tuple(relations), size, place).for_caption(), sum(map(bool, found))


def _boxes_of_words(words: list[str], sentences: Sequence[_Sentence]) -> list[Box | None] | None:
    """Entities has the sentences in another order, so they are joined by their text."""
    for sentence in sentences:
        if sentence.words == words:
            return sentence.boxes
    rivals = [(SequenceMatcher(None, words, one.words), one) for one in sentences]
    rivals = [rival for rival in rivals if _is_close(rival[0])]
    if not rivals:
        return None
    matcher, sentence = max(rivals, key=lambda rival: rival[0].ratio())
    boxes: list[Box | None] = [None] * len(words)
    for _, start, stop, their_start, their_stop in matcher.get_opcodes():
        for place in range(start, stop) if their_stop > their_start else ():
            boxes[place] = sentence.boxes[min(their_start + place - start, their_stop - 1)]
    return boxes


def _is_close(matcher: SequenceMatcher) -> bool:
    return matcher.quick_ratio() >= _LEAST_LIKENESS and matcher.ratio() >= _LEAST_LIKENESS


def _read_sentence(line: str, chains: Mapping[str, Box]) -> _Sentence:
    sentence, parts = _Sentence([], []), _PHRASE.split(line)
    # The parts come in turns: plain text, a chain's id, its phrase.
    for place, part in enumerate(parts):
        if place % 3 != 1:
            words = tokenize(part)
            sentence.words.extend(words)
            sentence.boxes.extend(
                [chains.get(parts[place - 1]) if place % 3 else None] * len(words)
            )
    return sentence


def _read_boxes(xml: bytes) -> tuple[Size, dict[str, Box]]:
    """The photograph's original size, and one box around all those of each chain of phrases."""
    if b"<!ENTITY" in xml.replace(b"\0", b""):  # In UTF-16 too.
        raise ValueError("it declares XML entities, which can expand without end; remove them")
    root = ElementTree.fromstring(xml)
    by_chain: dict[str, list[Box]] = defaultdict(list)
    for element in root.iterfind("object[bndbox]"):
        left, top, right, bottom = (
            int(element.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")
        )
        for name in element.iterfind("name"):
            box = left - 1, top - 1, right, bottom  # Counted from 1.
            by_chain[(name.text or "").strip()].append(box)
    size = int(root.findtext("size/width", "")), int(root.findtext("size/height", ""))
    return size, {chain: enclose(*boxes) for chain, boxes in by_chain.items()}
