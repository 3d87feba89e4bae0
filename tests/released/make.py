"""Write the fixtures of the installed rlcap's formats: python tests/released/make.py NEW_FOLDER

Run it once for each new format of data or runs. What it wrote is never made again.
"""

import json
import os
import shutil
import signal
import sys
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import rlcap
from rlcap.data.scenes import make_scenes
from rlcap.data.signs import make_signs
from rlcap.training.base_learner import BaseLearner
from rlcap.training.graph_run import GraphRun
from rlcap.training.run import Run


def prepare(source, records, out, **options):
    Path("images").mkdir(exist_ok=True)
    for index, example in enumerate(source.examples):
        source.open_image(index).save(f"images/{example.image}")
    Path("input.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return rlcap.prepare("input.jsonl", out, images="images", encoder="pixels", **options)


def scenes_with_graphs_and_a_grid():
    scenes, records = make_scenes(train=6, val=2, test=2), []
    for example in scenes.per_graph().examples[::5]:
        objects, relations = example.graphs[0].objects, example.graphs[0].relations
        graph = {"objects": [one._asdict() for one in objects], "relations": relations}
        record = {key: getattr(example, key) for key in ("image", "captions", "split")}
        records.append(record | {"graphs": [graph]})
    return prepare(scenes, records, "data", grid=2)


def signs_with_questions():
    signs = make_signs(train=2, val=1, test=1)
    records = [
        {"image": one.image, "split": one.split, "question": asked.text, "answers": asked.answers}
        for one in signs.examples
        for asked in one.questions[:2]
    ]
    tokens = {e.image: [{"text": t.word, "box": t.box} for t in e.ocr] for e in signs.examples}
    Path("input.json").write_text(json.dumps(tokens))
    return prepare(signs, records, "questions", grid=0, ocr="input.json")


def stop_halfway(out, **settings):
    """Leave a run at update 3 of 6, and return a copy that has gone on to its end."""
    step = BaseLearner.step

    def step_then_signal(self, number):
        if number == 2 and self.total_steps == 6:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, number)

    with patch.object(BaseLearner, "step", step_then_signal), suppress(KeyboardInterrupt):
        rlcap.train("data", out=out, precision="fp32", device="cpu", **settings)
    return rlcap.resume(shutil.copytree(out, f"input_{out}")).run


def make():
    data, questions = scenes_with_graphs_and_a_grid(), signs_with_questions()
    short = {"steps": 6, "batch_size": 3, "learning_rate": 0.01}
    captioner = stop_halfway(
        "run",
        policy="updown",
        policy_settings={"width": 6},
        warm_start=rlcap.CrossEntropy(steps=100, batch_size=6, learning_rate=0.03),
        trainer=rlcap.MIXER(**short),
    )
    imp = stop_halfway(
        "imp", policy="imp", policy_settings={"width": 4}, trainer=rlcap.CrossEntropy(**short)
    )
    expected = {
        "test_captions": rlcap.evaluate("run", metrics="cider", precision="fp32").captions,
        "final_bias": Run(captioner).load_policy("last").head.bias.tolist(),
        "imp_final_bias": GraphRun(imp).load_model("last").predicate_head.bias.tolist(),
        "fingerprints": {"data": data.fingerprint, "questions": questions.fingerprint},
        "questions": [[e.questions[0].text, e.captions] for e in questions.per_question().examples],
        "ocr": [[token.word for token in example.ocr] for example in questions.examples],
    }
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def leave_only_fixtures():
    """Event files carry the host's name, and configs this folder's."""
    for pattern in ("images", "input*", "*/warm_start", "*/events.*", "*/.lock"):
        for path in Path().glob(pattern):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in (*Path().glob("*/config.yaml"), *Path().glob("*/manifest.json")):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with chdir(sys.argv[1]):
        make()
        leave_only_fixtures()
