import dataclasses
import functools
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlcap
from rlcap.cli import main
from rlcap.data.dataset import Dataset
from rlcap.data.example import Example
from rlcap.data.features import Features
from rlcap.data.scenes import make_scenes
from rlcap.data.sources import Reading, Sources
from rlcap.graphs.asg import Graph, GraphObject, GraphRelation
from rlcap.training.run import Run

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
CPU = torch.device("cpu")

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real data in ../shared")
needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")
torch.set_num_threads(1)


def dataset_of(train, val=(), test=(), columns=None):
    """A data set in memory, from lists of references, with random features."""
    groups = [("train", train), ("val", val), ("test", test)]
    rows = [(split, list(captions)) for split, group in groups for captions in group]
    examples = [
        Example(f"{i}.jpg", i, captions, split, columns[i] if columns else {})
        for i, (split, captions) in enumerate(rows)
    ]
    pooled = np.random.default_rng(0).normal(size=(len(rows), 6)).astype(np.float32)
    return Dataset("memory", examples, Features(pooled), None)


def with_regions(data, counts):
    regions = np.random.default_rng(1).normal(size=(sum(counts), 5)).astype(np.float32)
    features = dataclasses.replace(
        data.features, regions=regions, region_starts=np.cumsum([0, *counts])
    )
    return dataclasses.replace(data, features=features)


@st.composite
def graphs(draw):
    """Any small graph without labels, on a frame of 10 x 10."""
    objects = []
    for _ in range(draw(st.integers(1, 4))):
        left, top, width, height = (draw(st.integers(1, 5)) for _ in range(4))
        attributes = (None,) * draw(st.integers(0, 3))
        objects.append(GraphObject((left, top, left + width, top + height), attributes))
    pairs = list(itertools.permutations(range(len(objects)), 2))
    related = draw(st.lists(st.sampled_from(pairs), max_size=5)) if pairs else []
    return Graph(tuple(objects), tuple(GraphRelation(*pair) for pair in related), (10, 10))


def pad(rows):
    width = max(map(len, rows))
    return torch.tensor([[*row, *[-1] * (width - len(row))] for row in rows])


def noise_for(env, batch, captions):
    generator = torch.Generator().manual_seed(0)
    return torch.rand(len(batch), captions, env.max_length, 2, generator=generator)


def weights(run, which="last"):
    return Run(run).load_policy(which).state_dict()


def board(run):
    return EventAccumulator(str(run), {"scalars": 0, "images": 0, "tensors": 0}).Reload()


def curve(run, tag):
    return [(point.step, point.value) for point in board(run).Scalars(tag)]


def read_captions(path):
    return Sources(path, Reading()).examples()


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


@pytest.fixture(scope="session", autouse=True)
def trust_is_recorded_outside_the_users_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def same_precision_on_every_machine():
    """Tests compare exact captions, so those that want bfloat16 ask for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rlcap.hardware._has_native_bfloat16", lambda device: False)
        yield


@pytest.fixture(scope="session")
def scenes():
    return make_scenes(train=600, val=100, test=100, seed=1)


@pytest.fixture(scope="session")
def scene_files(scenes, tmp_path_factory):
    """The scenes as a user would have them: a caption file beside a folder of pictures."""
    folder = tmp_path_factory.mktemp("files")
    (folder / "images").mkdir()
    for index, example in enumerate(scenes.examples):
        scenes.open_image(index).save(folder / "images" / example.image)
    write_lines(
        folder / "captions.jsonl",
        [
            {"image": e.image, "captions": e.captions, "split": e.split, **e.columns}
            for e in scenes.examples
        ],
    )
    return folder


@pytest.fixture(scope="session")
def data(scene_files):
    out = scene_files / "data"
    rlcap.prepare(
        scene_files / "captions.jsonl", out, images=scene_files / "images", encoder="pixels"
    )
    return out


@pytest.fixture(scope="session")
def warm(data, tmp_path_factory):
    """The outcome of a short cross-entropy run."""
    return rlcap.train(
        data,
        out=tmp_path_factory.mktemp("runs") / "warm",
        policy_settings={"width": 64},
        trainer=rlcap.CrossEntropy(steps=300, learning_rate=1e-2),
        validate_every=200,
    )


@pytest.fixture(scope="session")
def graph_data(scenes, scene_files):
    """The scenes' graphs as a user would give them, with few held-out pictures."""
    records = []
    for index, example in enumerate(scenes.per_graph().examples):
        graph = example.graphs[0]
        written = {
            "objects": [one._asdict() for one in graph.objects],
            "relations": graph.relations,
        }
        record = {"image": example.image, "captions": example.captions, "split": example.split}
        if example.split == "train" or index // 5 % 100 < 30:
            records.append(record | {"graphs": [written]})
    captions, out = write_lines(scene_files / "graphs.jsonl", records), scene_files / "graph_data"
    rlcap.prepare(captions, out, images=scene_files / "images", encoder="pixels")
    return out


@pytest.fixture(scope="session")
def warm_asg(graph_data, tmp_path_factory):
    return rlcap.train(
        graph_data,
        out=tmp_path_factory.mktemp("runs") / "warm_asg",
        policy="asg2caption",
        policy_settings={"width": 32},
        trainer=rlcap.CrossEntropy(steps=150, batch_size=32, learning_rate=2e-2),
        validate_every=200,
    )


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """From a family's name to the folder of a random model."""
    from tiny_models import save_family

    return functools.cache(lambda name: save_family(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs the command line in a scratch folder. Returns the exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return code, *capfd.readouterr()

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must fail with one message and no traceback. Returns the message."""

    def run(*arguments):
        code, out, err = cli(*arguments)
        assert code != 0
        assert out == ""
        assert "Traceback" not in err
        assert err.count("error:") == 1
        return err

    return run
