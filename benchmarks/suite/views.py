"""The benchmark's captions as graphs, as questions, with object labels and with photographs."""

from dataclasses import replace

import numpy as np

from rlcap.data.dataset import Dataset
from rlcap.data.example import Example, OcrToken, Question
from rlcap.data.graph_table import GraphTable, index_graphs
from rlcap.data.text_tables import OcrTable
from rlcap.graphs.automatic import ground_caption
from rlcap.graphs.scene import Prediction
from rlcap.rewards.object_names import COCO
from rlcap.text.copying import plain_words
from rlcap.text.tokenizer import tokenize
from rlcap.vision.images import open_image
from suite.inputs import SEED, Inputs, random_rows

MOST_IMAGES = 2000  # Graphs and questions are made anew in every process.


def with_graphs(inputs: Inputs) -> Dataset:
    """One graph an image: the parse of its first caption, with the frame as every box."""
    no_boxes = Prediction(np.empty((0, 4)), [], np.empty(0), np.empty((0, 2)), [], np.empty(0))
    examples = inputs.examples[:MOST_IMAGES]
    entries, regions = index_graphs(
        [ground_caption(tokenize(one.captions[0]), no_boxes, lambda _: ())] for one in examples
    )
    table = GraphTable(entries, random_rows(sum(map(len, regions)), inputs.size.feature_width))
    return replace(inputs.data, examples=examples, load_graphs=lambda: table).per_graph()


def with_questions(inputs: Inputs) -> Dataset:
    """One caption is the question and one the OCR tokens. The ends of the rest are ten answers."""

    def asking(example: Example) -> Example:
        question, sign, *others = example.captions
        endings = [" ".join(plain_words(text)[-n:]) for n, text in enumerate(others[:3], 1)]
        tokens = [OcrToken(word, None) for word in plain_words(sign)]
        asked = Question(example.image_id, question, (endings * 4)[:10])
        return replace(example, captions=[], questions=[asked], ocr=tokens)

    examples = [asking(example) for example in inputs.examples[:MOST_IMAGES]]
    features = replace(inputs.features, ocr=OcrTable.of([one.ocr for one in examples], None))
    return replace(inputs.data, examples=examples, features=features).per_question()


def with_objects(inputs: Inputs) -> Dataset:
    """Three of COCO's classes an image, at random."""
    drawn = np.random.default_rng(SEED).choice(list(COCO), (inputs.size.images, 3)).tolist()
    pairs = zip(inputs.examples, drawn, strict=True)
    return replace(inputs.data, examples=[replace(e, columns={"objects": o}) for e, o in pairs])


def with_photographs(inputs: Inputs) -> Dataset:
    """The photographs in turn, with captions that are not theirs."""
    files = inputs.photographs
    features = replace(inputs.features, photograph=lambda n: open_image(files[n % len(files)]))
    return replace(inputs.data, features=features)
