"""`rlcap answer`: answers to questions about a new photograph."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from rlcap.commands.opening import EnsembleLike, as_one, load_policies, open_runs
from rlcap.commands.photographs import describe, require_task
from rlcap.data.text_tables import QuestionTable
from rlcap.decoding.decoder import decode
from rlcap.errors import RlcapError
from rlcap.folders import PathLike
from rlcap.hardware import Hardware
from rlcap.rewards.episodes import spell
from rlcap.text.copying import plain_words
from rlcap.training.job import PolicyLike
from rlcap.vision.images import image_size


def answer(
    run: PathLike,
    image: PathLike,
    *questions: str,
    ocr: PathLike | None = None,
    ensemble: EnsembleLike = None,
    policy: PolicyLike | None = None,
    beam: int = 1,
    checkpoint: str = "best",
    device: str = "auto",
    precision: str = "auto",
) -> list[dict[str, str]]:
    """An `{"image", "question", "answer"}` for each question.

    `ocr` is a file of tokens, in place of the OCR engine's.
    """
    runs, hardware = open_runs(run, ensemble, policy), Hardware.choose(device, precision)
    require_task(runs, answering=True)
    if not questions or not all(map(plain_words, questions)):
        raise RlcapError("give a question that has words")
    image_size(file := Path(image).expanduser())  # With `ocr`, nothing else may open it.
    table = QuestionTable(np.zeros(len(questions), int), questions)
    features = [replace(one, questions=table) for one in describe(runs, [file], hardware, ocr)]
    model = as_one(load_policies(runs, checkpoint, hardware.device), features)
    examples = torch.arange(len(questions))
    actions = decode(model, features[0], examples, runs[0].max_length, hardware, beam)
    answers = spell(model.vocabulary, actions, features[0], examples)
    return [
        {"image": str(image), "question": question, "answer": text}
        for question, text in zip(questions, answers, strict=True)
    ]
