"""Broken photographs, interruptions, full disks and moves, for `rlcap prepare`."""

import json
import multiprocessing
import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import write_lines
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_graph_data import A_HDF5, READY, write_layout
from test_vision import noise, save_model

import rlcap
from rlcap import RlcapError
from rlcap.data.feature_log import FeatureLog
from rlcap.data.unfinished import working_on
from rlcap.vision.pixels import PixelEncoder
from rlcap.vision.pretrained import PretrainedEncoder

COUNT = 28
GRAPH = {"objects": [{"box": [0, 0, 5, 5]}]}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for n in range(COUNT):
        noise(f"photos/{n}.png", (12, 12), n)
    write_captions()


def write_captions(graph=GRAPH):
    splits = ["train"] * (COUNT - 4) + ["val", "test"] * 2
    records = [
        {"image": f"{n}.png", "captions": ["a"], "graphs": [graph], "split": split}
        for n, split in enumerate(splits)
    ]
    write_lines(Path("captions.jsonl"), records)


class Watch:
    """Counts the photographs that are encoded, and can interrupt after some."""

    def __init__(self):
        self.count, self.stop_at, self.stop = 0, None, interrupt

    def wrap(self, encode):
        def watched(encoder, pixels, *others):
            if self.count == self.stop_at:
                self.stop_at = None
                self.stop()
            self.count += len(pixels)
            return encode(encoder, pixels, *others)

        return watched


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.fixture
def encoded(monkeypatch):
    watch = Watch()
    for kind in (PixelEncoder, PretrainedEncoder):
        monkeypatch.setattr(kind, "encode", watch.wrap(kind.encode))
    return watch


def prepare(out="data", **options):
    return rlcap.prepare(
        "captions.jsonl", out, **{"images": "photos", "encoder": "pixels"} | options
    )


def interrupted(encoded, **options):
    encoded.stop_at = encoded.count + 16
    with pytest.raises(KeyboardInterrupt):
        prepare(**options)


def assert_as_if_unbroken(**options):
    prepare("unbroken", **options)
    ours, theirs = (
        {f.name: f.read_bytes() for f in Path(d).iterdir()} for d in ("data", "unbroken")
    )
    assert ours == theirs
    assert not list(Path().glob(".*"))


def exit_code_of(function):
    process = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    process.start()
    process.join(300)
    return process.exitcode


def spoil_the_middle(path):
    """Its header and ending stay sound, and only decoding finds the damage."""
    whole = Path(path).read_bytes()
    Path(path).write_bytes(whole[:41] + bytes(20) + whole[61:])
    return whole


def test_all_faults_are_listed_before_any_encoding(encoded, cli, refused):
    Path("photos/1.png").unlink()
    Path("photos/2.png").write_bytes(b"")
    Path("photos/3.png").write_bytes(Path("photos/3.png").read_bytes()[:200])
    command = "prepare captions.jsonl --images photos --encoder pixels --out data".split()
    message = refused(*command)
    for part in ("3 of 28", "for 1.png", "2.png: the file is empty", "3.png: it is cut", "--skip"):
        assert part in message
    assert "\\n" not in message
    assert (encoded.count, list(Path().glob("*data*"))) == (0, [])

    assert "Left out 3 of 28 images" in cli(*command, "--skip-broken")[2]
    kept = [example.image for example in rlcap.open_data("data").examples]
    assert kept == [f"{n}.png" for n in range(COUNT) if n not in (1, 2, 3)]
    assert len(Path("data/left_out.txt").read_text().splitlines()) == 3


def test_a_long_list_goes_to_a_file_and_nothing_is_not_a_data_set():
    shutil.rmtree("photos")
    Path("photos").mkdir()
    with pytest.raises(RlcapError, match=r"18 more, in .*broken\.txt\n.*all of them"):
        prepare(skip_broken=True)
    assert len(Path(".data.partial/broken.txt").read_text().splitlines()) == COUNT


@pytest.mark.parametrize("skips", [True, False])
def test_damage_found_while_encoding_loses_no_work(encoded, skips):
    whole = spoil_the_middle("photos/10.png")
    Path("captions.jsonl").write_text(Path("captions.jsonl").read_text().replace("graphs", "other"))
    with pytest.raises(RlcapError, match=r"10\.png"):
        prepare()
    if not skips:
        Path("photos/10.png").write_bytes(whole)
    assert len(prepare(skip_broken=skips).examples) == COUNT - skips
    assert encoded.count == COUNT + 8  # Only its batch is encoded again.
    assert_as_if_unbroken(skip_broken=skips)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_prepare_continues(encoded, number):
    def stop():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        os.kill(os.getpid(), number)

    encoded.stop_at, encoded.stop = 16, stop
    assert exit_code_of(prepare) in (1, -number)
    assert not Path("data").exists()
    for folder in ("data", ".data.partial", ".data.partial/data"):
        with pytest.raises(RlcapError, match=r"half made.*same `rlcap prepare` command"):
            rlcap.open_data(folder)
    encoded.stop_at = None
    prepare()
    assert encoded.count == COUNT - 16
    assert_as_if_unbroken()


def test_a_stop_at_the_last_moment_costs_no_encoding(encoded, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("rlcap.data.unfinished.put_in_place", interrupt)
        with pytest.raises(KeyboardInterrupt):
            prepare()
    prepare()
    assert encoded.count == COUNT
    assert_as_if_unbroken()


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda: None, {"grid": 1}),
        (lambda: noise("photos/3.png", (12, 12), 99), {}),
        (lambda: write_captions({"objects": [{"box": [1, 1, 9, 9]}]}), {}),
        (lambda: Path(".data.partial/grid.npy").write_bytes(bytes(9999)), {}),
        (lambda: None, {"encoder": "none"}),
    ],
)
def test_work_on_other_inputs_is_never_mixed_in(encoded, change, options):
    interrupted(encoded)
    change()
    prepare(**options)
    assert_as_if_unbroken(**options)


def test_other_weights_under_one_name_are_another_encoder(encoded):
    save_model("resnet", Path("model"))
    interrupted(encoded, encoder="model")
    save_model("resnet", Path("model"))
    prepare(encoder="model")
    assert_as_if_unbroken(encoder="model")


def test_recognised_text_and_detections_are_kept_too(encoded, monkeypatch):
    read = []
    monkeypatch.setattr(
        "rlcap.data.ocr.find_text", lambda image: read.append(1) or [("stop", (0, 0, 0.5, 0.5))]
    )
    Path("finder.py").write_text(
        "def find(image):\n    open('calls', 'a').write('x')\n    return [{'box': [0, 0, 5, 5]}]"
    )
    write_lines(
        Path("captions.jsonl"), [{"image": f"{n}.png", "captions": ["a dog"]} for n in range(COUNT)]
    )
    options = {"ocr": True, "detector": "finder.py:find"}
    interrupted(encoded, **options)
    prepare(**options)
    assert len(read) == len(Path("calls").read_text()) == COUNT
    assert_as_if_unbroken(**options)


def test_a_full_disk_is_a_message_and_loses_no_work(encoded):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
        with pytest.raises(RlcapError, match=r"File too large.*continues"):
            prepare()

    assert exit_code_of(fill) == 0
    prepare()
    assert 0 < encoded.count < COUNT
    assert_as_if_unbroken()


def test_two_cannot_write_one_data_set():
    with working_on(Path("data")) as work:
        (work.data / "mine").touch()
        with pytest.raises(RlcapError, match="another `rlcap prepare` is writing data"):
            prepare()
    assert Path("data/mine").exists()


@given(
    counts=st.lists(st.integers(1, 3), min_size=1, max_size=6),
    done=st.lists(st.integers(0, 7), unique=True),
    kept=st.lists(st.floats(0, 1), min_size=3, max_size=3),
)
def test_the_log_survives_any_loss(tmp_path_factory, counts, done, kept):
    folder, keys = tmp_path_factory.mktemp("log"), [str(n) for n in range(len(counts))]

    def arrays(n):
        rows = np.full((counts[n % len(counts)], 2), n, "f4")
        return {"pooled": rows[:1], "boxes": rows}

    with FeatureLog(folder) as log:
        for n in done:
            log.add(str(n), arrays(n))
    for file, share in zip(sorted(folder.iterdir()), kept, strict=False):
        os.truncate(file, round(file.stat().st_size * share**0.2))
    (folder / "data").mkdir()
    with FeatureLog(folder) as log:
        log.resume(keys)
        for key in keys:
            if key not in log.digests:
                log.add(key, arrays(int(key)))
        log.finish(keys, folder / "data")
    assert np.load(folder / "data/pooled.npy")[:, 0].tolist() == list(range(len(counts)))
    expected = np.repeat(range(len(counts)), counts)
    assert np.load(folder / "data/boxes.npy")[:, 1].tolist() == expected.tolist()


def test_one_photograph_in_two_splits_is_reported_once(cli):
    shutil.copy("photos/0.png", "photos/1.png")
    shutil.copy("photos/2.png", "photos/27.png")
    err = cli(*"prepare captions.jsonl --images photos --encoder pixels --out data".split())[2]
    assert "same photograph, which flatters their scores: 2.png (train) = 27.png (test)." in err
    assert err.count("Warning") == 1


def test_the_asg2cap_layout_can_skip_too():
    write_layout()
    Path(A_HDF5).write_text("no")
    Path("hdf5/v_d.jpg.hdf5").unlink()
    data = rlcap.prepare("anno", "data", skip_broken=True, **READY)
    assert data.features.pooled[:, 0].tolist() == [0, 3]
    assert data.per_graph().features.graphs.features[:, 4].tolist() == [0] * 3 + [3] * 3


def assert_shows(data, photograph):
    assert rlcap.open_data(data).open_image(0).tobytes() == Image.open(photograph).tobytes()


def test_photographs_are_found_after_a_move():
    prepare(encoder="none")
    Path("alone/photos").mkdir(parents=True)
    noise("alone/photos/0.png", (12, 12), 99)  # Another project's, of the same name.
    assert_shows(shutil.copytree("data", "alone/renamed"), "photos/0.png")

    Path("together").mkdir()
    for name in ("data", "photos"):
        Path(name).rename(f"together/{name}")
    assert_shows("together/data", "together/photos/0.png")

    with pytest.raises(RlcapError, match=r'no longer in .*photos; .*"images" in .*manifest\.json'):
        rlcap.open_data("alone/renamed").open_image(0)
    manifest = Path("alone/renamed/manifest.json")
    advised = json.loads(manifest.read_text()) | {"images": str(Path("together/photos").resolve())}
    manifest.write_text(json.dumps(advised))
    assert_shows("alone/renamed", "together/photos/0.png")


def test_photographs_from_parquet_travel_with_the_data_set(encoded):
    images = [{"bytes": Path(f"photos/{n}.png").read_bytes(), "path": None} for n in range(COUNT)]
    pq.write_table(pa.table({"image": images, "caption": ["a"] * COUNT}), "all.parquet")
    encoded.stop_at = 16
    with pytest.raises(KeyboardInterrupt):
        rlcap.prepare("all.parquet", "data", encoder="pixels")
    with pytest.raises(RlcapError, match="half made"):
        rlcap.open_data(".data.partial/data/photographs")
    rlcap.prepare("all.parquet", "data", encoder="pixels")
    assert encoded.count == COUNT
    assert_shows(Path("data").rename("photos/moved"), "photos/0.png")


def test_a_caption_folder_brings_its_photographs():
    for n in range(COUNT):
        Path(f"photos/{n}.txt").write_text("a thing")
    rlcap.prepare("photos", "data", encoder="pixels")
    assert_shows("data", "photos/0.png")


def test_validation_images_are_drawn_again_if_all_are_skipped(caplog):
    for number in (COUNT - 4, COUNT - 2):
        Path(f"photos/{number}.png").unlink()
    data = prepare(skip_broken=True)
    assert [len(data.split(name)) for name in ("train", "val", "test")] == [22, 2, 2]
    assert "No image is left of: val." in caplog.text


def test_a_folder_of_the_users_is_not_taken_for_unfinished_work():
    shutil.copytree("photos", ".data.partial")
    with pytest.raises(RlcapError, match="is in the way"):
        prepare()
    assert len(list(Path(".data.partial").iterdir())) == COUNT
