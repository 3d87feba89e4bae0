"""The manual's examples run as they stand, its links resolve, and its tables are whole.

Each block runs in a folder of its own, with the stand-ins that it names, and every training is cut
to two small updates. A command that cannot run here is listed with its reason, and is only parsed.
"""

import argparse
import contextlib
import inspect
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock, patch

import pytest
import stand_ins
from conftest import board
from PIL import Image

import rlcap
from rlcap.arguments import make_parser
from rlcap.training.checkpoints import read_progress
from rlcap.training.trainer import Trainer

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)
UPDATES = 2

# Each is searched for in "page: command".
ONLY_PARSED = {
    r"^results\.md": "the figures' own commands, on outside data",
    r": python benchmarks/": "takes minutes, or needs a peer or outside data",
    r": make (run|test|lint)": "downloads packages",
    r": make gpu": "needs a GPU",
    r": tensorboard ": "serves until it is stopped",
    r" (workers=\d|trainer=rllib|\+ray\.)": "starts Ray",
    r" reward=judge": "needs a model's server",
}

# What each page's Python example leaves behind.
PYTHON_OUTCOMES = {
    "answers.md": lambda names: Image.open("sign.png").width and names["signs"].has_questions,
    "comparing.md": lambda names: Image.open("compare.png").format == "PNG",
    "data.md": lambda names: Image.open("scene.png").format == "PNG",
    "decoding.md": lambda names: len({one["caption"] for one in names["best"]}) == 3,
    "environment.md": lambda names: names["terminated"] and names["reward"] > 0,
    "python.md": lambda names: (
        [one["caption"] for one in json.loads(Path("results.json").read_text())]
        == names["report"].captions
    ),
    "rewards.md": lambda names: "reward/brevity" in tags_of("RUN3"),
    "spice.md": lambda names: (
        round(names["spice"](names["graph"]("A dog on a couch."), names["reference"]), 3) == 0.667
    ),
}


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def file(self):
        """A block that starts with a file's name is for the reader to save."""
        named = re.match(r"# ([\w/]+\.(?:py|yaml))\n", self.text)
        return named and named[1]

    @property
    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines()
        return [words for line in lines if (words := shlex.split(line, comments=True))]

    def can_run(self, words):
        return not any(re.search(p, f"{self.page.name}: {' '.join(words)}") for p in ONLY_PARSED)


def read(path):
    return path.read_text(encoding="utf-8")


BLOCKS = [
    Block(page, found.string.count("\n", 0, found.start()) + 1, *found.groups())
    for page in PAGES
    for found in FENCE.finditer(read(page))
]
SHELL = [block for block in BLOCKS if block.language == "bash"]
RUNNABLE = [block for block in SHELL if any(map(block.can_run, block.commands))]
PARSED = [(block, words) for block in SHELL for words in block.commands if not block.can_run(words)]
PYTHON = [block for block in BLOCKS if block.language == "python" and not block.file]


@pytest.fixture(scope="module", autouse=True)
def small_and_offline():
    check = Trainer.__post_init__

    def shrink(trainer):
        check(trainer)
        vars(trainer)["batch_size"] = min(trainer.batch_size, 4)

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(Trainer, "__post_init__", shrink)
        patched.setattr(Trainer, "total_steps", lambda self, images: UPDATES)
        patched.setattr("rlcap.data.store.make_scenes", lambda: stand_ins.SCENES)
        patched.setattr("rlcap.data.store.make_signs", lambda: stand_ins.SIGNS)
        patched.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        yield


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("stand_ins")):
        stand_ins.write_all()
    return folder


@pytest.fixture
def provide(stock, block, tmp_path, monkeypatch):
    """Copies a stand-in into the block's folder, unless the block has made its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # Without Java, the default metrics leave out METEOR.
    for saved in BLOCKS:
        if saved.page == block.page and saved.file:
            Path(saved.file).parent.mkdir(parents=True, exist_ok=True)
            Path(saved.file).write_text(saved.text, encoding="utf-8")
    for name in stand_ins.MODELS:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(stock / name)

    def copy(argument):
        name = re.split("[/:]", argument)[0]
        source = stock / ({"run": "RUN", "data": "DATA"}.get(argument) or name)
        if name and source.exists() and not Path(name).exists():
            (shutil.copytree if source.is_dir() else shutil.copy)(source, name)

    return copy


def arguments_of(words):
    """The inputs that a command may name, and its outputs."""
    flags = {"--out", "--output", "--per-image", "--plot", "--draw"}
    outputs = [word for flag, word in pairwise(words) if flag in flags]
    outputs += [word.removeprefix("out=") for word in words if word.startswith("out=")]
    outputs += words[-1:] if words[1] == "export" else []
    values = (word.rpartition("=")[2] for word in words[2:])
    return [value for value in values if value not in outputs], outputs


def check_outcome(words, outputs, printed):
    command = words[1]
    assert all(Path(name).exists() for name in outputs)
    if "--json" in words:
        assert json.loads(printed)
    if command == "train":
        runs = re.findall(r"The run is in (.*)", printed)
        assert len(runs) > ("--multirun" in words)
        for run in runs:
            assert read_progress(Path(run, "checkpoints/last.safetensors")).step == UPDATES
            added = re.findall(r"\+reward\.(\w+)\.fn", " ".join(words))
            tags = tags_of(run)
            assert {"train/loss", *(f"reward/{name}" for name in added)} <= tags
            for inner in Path(run).glob("warm_start"):
                tags |= tags_of(inner)
            assert not undocumented(tags)
    elif command == "prepare":
        data = rlcap.open_data(outputs[0])
        if re.search(r"(with|region)_graphs|--(entities|box-features|predictor)", " ".join(words)):
            data = data.per_graph()
        assert len(data.split("train"))
    elif command in ("import", "export"):
        assert any(Path(outputs[0]).rglob("*.safetensors"))
    else:
        scores = r"(CIDEr|Bleu_4|VQA|PredCls_R@50)\b.*?\d\.\d"
        expected = {
            "answer": r"\A[^\n]*\n\Z",
            "caption": r"\.jpg\t",
            "check": r"\Aok ",
            "compare": scores,
            "evaluate": "CHAIR_s" if "--objects" in words else scores,
            "graph": r"photo\.jpg",
            "score": "CHAIR_s" if "--objects" in words else scores,
            "words": rf"{words[-1]}\t\w+ -?\d\.\d",
        }
        assert re.search(expected[command], printed, re.S)


@pytest.mark.parametrize("block", RUNNABLE, ids=str)
def test_commands_run(block, provide, cli):
    for words in filter(block.can_run, block.commands):
        assert words[0] == "rlcap", f"list {words} in ONLY_PARSED, with the reason"
        inputs, outputs = arguments_of(words)
        for name in inputs:
            provide(name)
        for earlier in filter(Path.is_dir, map(Path, outputs)):  # Those lines are alternatives.
            shutil.rmtree(earlier)
        code, printed, messages = cli(*words[1:])
        assert code == 0, f"{shlex.join(words)}\n{messages}"
        check_outcome(words, outputs, printed)
        shutil.rmtree("runs", ignore_errors=True)  # The next may start within the same second.


@pytest.mark.parametrize("block", PYTHON, ids=str)
def test_python_runs(block, provide):
    provide("RUN")
    names = {"__name__": "__main__"}
    exec(block.text, names)
    assert PYTHON_OUTCOMES[block.page.name](names)


def parse_script(script, arguments):
    """The options that a script's own parser reads, without running the rest."""
    parse = argparse.ArgumentParser.parse_args

    def stop(parser):
        for action in parser._actions:  # The folders that it names are not here.
            action.type = action.type if action.type in (int, float) else None
        raise StopIteration(parse(parser, arguments))

    with (
        patch.object(argparse.ArgumentParser, "parse_args", stop),
        patch.object(sys, "path", [str(script.parent), *sys.path]),
        pytest.raises(StopIteration) as stopped,
    ):
        runpy.run_path(str(script), run_name="__main__")
    return stopped.value.value


@pytest.mark.parametrize(("block", "words"), PARSED, ids=[str(block) for block, _ in PARSED])
def test_other_commands_parse(block, words, cli, monkeypatch):
    words = [word.strip("[]") for word in words if not re.match(r"[A-Z_]+_THREADS=", word)]
    match words:
        case ["rlcap", "train", *overrides]:
            code, printed, messages = cli("train", *overrides, "--cfg", "job")
            assert (code, "trainer:" in printed) == (0, True), messages
        case ["rlcap", command, *arguments]:
            assert make_parser().parse_args([command, *arguments]).command == command
        case ["python", script, *arguments]:
            for peer in ("spacy", "spacy.tokens"):  # Not a dependency of rlcap.
                monkeypatch.setitem(sys.modules, peer, Mock())
            assert vars(parse_script(ROOT / script, arguments))
        case ["make", target, *variables]:
            dry = subprocess.run(["make", "-n", target, *variables], cwd=ROOT, capture_output=True)
            assert dry.returncode == 0, dry.stderr
        case _:
            assert words[:2] == ["tensorboard", "--logdir"]
            assert len(words) == 3


def test_no_block_escapes():
    for page in PAGES:
        assert "```" not in prose(page), page.name
    for block in BLOCKS:
        if block.file:
            users = [b for b in BLOCKS if b.page == block.page and b != block]
            assert any(Path(block.file).stem in user.text for user in users), block
        elif block.language == "json":
            assert json.loads(block.text)
        else:
            assert block.language in ("bash", "python"), block


def prose(page):
    return FENCE.sub("", read(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https://)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_links_resolve():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_every_page_and_picture_is_linked():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}
    shown = {path for page in PAGES for path, _ in links(page)}
    assert set((ROOT / "docs" / "pictures").iterdir()) <= shown


def first_column(page, *headings):
    """What stands in code in the first cells of the tables under some headings."""
    sections = re.split(r"^## ", read(ROOT / "docs" / page), flags=re.M)
    text = "".join(one for one in sections if one.partition("\n")[0] in headings)
    return re.findall(r"`(.*?)`", " ".join(re.findall(r"^\|(.*?)\|", text, re.M)))


def tags_of(run):
    tags = board(run).Tags()
    texts = (tag.removesuffix("/text_summary") for tag in tags["tensors"])
    return {*tags["scalars"], *tags["images"], *texts}


def undocumented(tags):
    """`reward/<term>` stands only for a term, so that it cannot hide a new curve beside it."""
    terms = "|".join(tag.split("/")[2] for tag in tags if tag.startswith("val/reward/"))
    known = "|".join(first_column("tensorboard.md", "Tags"))
    known = known.replace("<term>", f"({terms})").replace("<n>", r"\d+")
    return {tag for tag in tags if not re.fullmatch(known, tag)}


def test_every_tag_in_the_code_is_documented_and_no_other():
    """Names that are put together as they are logged are met in the runs of the examples."""
    folders = ("rlcap", "envs", "policies", "rewards")
    source = "".join(read(path) for name in folders for path in (ROOT / name).rglob("*.py"))
    logged = set(re.findall(r'"((?:reward|sample|seconds|train|val)/\w+)"', source))
    logged |= {f"seconds/{phase}" for phase in re.findall(r'(?:timed|running)\("(\w+)"', source)}
    assert not undocumented(logged)
    documented = first_column("tensorboard.md", "Tags")
    whole = {tag for tag in documented if re.fullmatch(r"(reward|sample|seconds|train)/\w+", tag)}
    assert whole - logged == {f"train/{part}_loss" for part in ("predicate", "class", "box")}


def test_the_api_page_has_every_public_name_and_its_arguments():
    rows = [row.partition("(") for row in first_column("python.md", "Functions", "Classes")]
    assert sorted(name for name, _, _ in rows) == sorted(rlcap.__all__)
    for name, _, written in rows:
        if arguments := re.findall(r"(?<!=)\b[a-z_]+", written):
            parameters = list(inspect.signature(getattr(rlcap, name)).parameters)
            assert parameters[: len(arguments)] == arguments, name
