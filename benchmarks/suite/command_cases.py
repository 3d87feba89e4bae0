"""Whole commands, from launch to exit."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from common import captions_by_image, coco_annotations

from rlcap.rewards.meteor import has_java
from suite import models
from suite.inference_cases import decoder_name, picture_kind, their_decoder
from suite.inputs import Inputs
from suite.measure import Case, Measured, Turn

SUITE = Path(__file__).resolve().parent
RLCAP = [sys.executable, "-m", "rlcap"]
METRICS = ["--metrics", "cider,bleu,rouge", "--json"]
_PHOTOGRAPHS, _RLLIB_ROLLOUTS = 3, 5

Line = list[Any]
Script = Callable[[Inputs, Path], list[Line]]
"""Gives the command lines of one turn, which may write in a scratch folder."""


def cases(inputs: Inputs) -> Iterator[Case]:
    size = inputs.size
    yield _case(
        "start/help",
        "`rlcap --help`",
        _help,
        "floor: Python itself",
        partial(_python, "pass"),
        9,
        is_sized=False,
        most_seconds=0.3,
    )
    for name, script in {"scratch": _train_from_scratch, "init": _train_from_init}.items():
        torch_alone = "floor: `import torch`", partial(_python, "import torch")
        yield _case(
            f"start/{name}",
            "`rlcap train` to its first update",
            script,
            *torch_alone,
            rounds=3,
            most_seconds=10,
        )
    if inputs.peer:
        baseline = "ImageCaptioning.pytorch's `prepro_labels` and `prepro_ngrams`", _icp_prepare
    else:
        baseline = "floor: reading the files and stacking the features", _read_and_stack
    yield _case("prepare", f"{size.images:,} feature files", _prepare, *baseline)
    if has_java():
        captions, rounds = f"{size.scored:,} captions", 7 if size.scored <= 1000 else 1
        yield _case("score", captions, _score, "pycocoevalcap", _official_score, rounds)
        for name, beam in {"greedy": 1, "beam": 3}.items():
            yield _case(
                f"evaluate/{name}",
                f"{size.test} images, NIC" + f", beam {beam}" * (beam > 1),
                partial(_evaluate, beam),
                f"{decoder_name(inputs, 'nic')}, then pycocoevalcap",
                partial(_plain_evaluation, beam),
            )
    pictures = f"{_PHOTOGRAPHS} {picture_kind(inputs)}"
    yield _case("graph", pictures, _graph, "floor: its detector alone", _detect, is_sized=False)
    yield _case(
        "rllib/nic",
        f"a run of {_RLLIB_ROLLOUTS} rollouts",
        partial(_train, "trainer=rllib", f"trainer.steps={_RLLIB_ROLLOUTS}"),
        "rlcap's `ppo`",
        partial(_train, "trainer=ppo", f"trainer.steps={2 * _RLLIB_ROLLOUTS}"),
        on_request=True,
    )


def _case(
    name: str, input: str, ours: Script, baseline: str, theirs: Script, rounds: int = 1, **rest: Any
) -> Case:
    return Case(
        name=name,
        interface="command line",
        input=input,
        ours=partial(_launching, ours),
        baseline=baseline,
        theirs=partial(_launching, theirs),
        rounds=rounds,
        warm_up=False,
        **rest,
    )


def _launching(script: Script, inputs: Inputs) -> Turn:
    def in_scratch(use: Callable[[list[Line]], Any]) -> Any:
        with tempfile.TemporaryDirectory(dir=inputs.work) as scratch:
            return use(script(inputs, Path(scratch)))

    def launch(lines: list[Line]) -> Measured:
        seconds, peaks = zip(*(_time(line, inputs) for line in lines), strict=True)
        return Measured(seconds=sum(seconds), peak_bytes=max(peaks))

    in_scratch(len)  # Now is the time to fill the cache with what the commands read.
    return lambda _: in_scratch(launch)


def _time(line: Line, inputs: Inputs) -> tuple[float, int]:
    paths = [SUITE.parent, *([inputs.peer, inputs.peer / "cider"] if inputs.peer else [])]
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    settings = {
        "OMP_NUM_THREADS": str(inputs.threads),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
    }
    timed = [sys.executable, "-I", SUITE / "stopwatch.py", *map(str, line)]
    ended = subprocess.run(timed, env=os.environ | settings, capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(f"{' '.join(map(str, line))} failed:\n{ended.stderr}")
    return json.loads(ended.stdout)


def _hardware(inputs: Inputs) -> Line:
    return ["--device", inputs.device, "--precision", inputs.precision]


def _python(code: str, inputs: Inputs, scratch: Path) -> list[Line]:
    return [[sys.executable, "-c", code]]


def _baseline(name: str, *arguments: Any) -> Line:
    return [sys.executable, "-m", f"suite.scripts.{name}", *arguments]


def _help(inputs: Inputs, scratch: Path) -> list[Line]:
    return [[*RLCAP, "--help"]]


def _training(inputs: Inputs, scratch: Path, *settings: str) -> list[Line]:
    hardware = f"device={inputs.device}", f"precision={inputs.precision}"
    return [[*RLCAP, "train", f"out={scratch / 'run'}", *hardware, *settings]]


def _train(trainer: str, steps: str, inputs: Inputs, scratch: Path) -> list[Line]:
    return _training(inputs, scratch, f"init={models.trained_run(inputs, 'nic')}", trainer, steps)


def _train_from_scratch(inputs: Inputs, scratch: Path) -> list[Line]:
    stopping = "warm_start._target_=suite.scripts.first_update.CrossEntropy"
    return _training(inputs, scratch, f"data={inputs.prepared()}", stopping)


def _train_from_init(inputs: Inputs, scratch: Path) -> list[Line]:
    return _train(
        "trainer=scst", "trainer._target_=suite.scripts.first_update.SCST", inputs, scratch
    )


def _prepare(inputs: Inputs, scratch: Path) -> list[Line]:
    files = inputs.karpathy_file(), "--features", inputs.feature_files()
    return [[*RLCAP, "prepare", *files, "--out", scratch / "data"]]


def _icp_prepare(inputs: Inputs, scratch: Path) -> list[Line]:
    words, out = scratch / "words.json", scratch / "out"
    scripts = {
        "prepro_labels.py": ["--output_json", words, "--output_h5", out],
        "prepro_ngrams.py": ["--dict_json", words, "--output_pkl", out, "--split", "train"],
    }
    given = "--input_json", inputs.karpathy_file()
    return [
        _baseline("icp_script", inputs.peer / "scripts" / name, *given, *own)
        for name, own in scripts.items()
    ]


def _read_and_stack(inputs: Inputs, scratch: Path) -> list[Line]:
    return [_baseline("stack_features", inputs.karpathy_file(), inputs.feature_files(), scratch)]


def _scored_files(inputs: Inputs) -> list[Path]:
    """Each image's last human caption, and its others as the references."""

    def write(folder: Path) -> None:
        images = list(captions_by_image(coco_annotations("val")).items())[-inputs.size.scored :]
        results = [{"image_id": image, "caption": texts[-1]} for image, texts in images]
        truth = [{"image_id": i, "caption": text} for i, texts in images for text in texts[:-1]]
        folder.mkdir()
        (folder / "results.json").write_text(json.dumps(results))
        (folder / "references.json").write_text(json.dumps({"annotations": truth}))

    return [inputs.cached("scored", write) / f"{name}.json" for name in ("results", "references")]


def _score(inputs: Inputs, scratch: Path) -> list[Line]:
    return [[*RLCAP, "score", *_scored_files(inputs), *METRICS]]


def _official_score(inputs: Inputs, scratch: Path) -> list[Line]:
    return [_baseline("official_score", *_scored_files(inputs))]


def _evaluate(beam: int, inputs: Inputs, scratch: Path) -> list[Line]:
    run = models.trained_run(inputs, "nic")
    return [[*RLCAP, "evaluate", run, "--beam", beam, *METRICS, *_hardware(inputs)]]


def _plain_evaluation(beam: int, inputs: Inputs, scratch: Path) -> list[Line]:
    their_decoder(inputs, "nic", beam)  # Its weights may have to be warmed.
    (scratch / "inputs.pickle").write_bytes(pickle.dumps(replace(inputs)))
    return [_baseline("evaluate", scratch / "inputs.pickle", beam)]


def _graph(inputs: Inputs, scratch: Path) -> list[Line]:
    run, photographs = models.trained_run(inputs, "imp"), inputs.photographs[:_PHOTOGRAPHS]
    return [[*RLCAP, "graph", run, *photographs, *_hardware(inputs)]]


def _detect(inputs: Inputs, scratch: Path) -> list[Line]:
    return [_baseline("detect", inputs.device, *inputs.photographs[:_PHOTOGRAPHS])]
