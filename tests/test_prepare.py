"""Caption files, splits, features and the prepared data set."""

import json
import pickle
from unicodedata import normalize

import numpy as np
import pytest
import torch
from conftest import CPU, SHARED, needs_shared, read_captions, write_lines
from hypothesis import given
from hypothesis import strategies as st

import rlcap
from rlcap import RlcapError
from rlcap.data.scenes import make_scenes
from rlcap.vision.pixels import PixelEncoder

CAPTIONS = {"a.jpg": ["A dog runs.", "A café, closed"], "b b.jpg": ["Two cats"]}
NUMBERED = list(enumerate(CAPTIONS.items(), 7))
FORMATS = {
    "lines": "\n".join(json.dumps({"image": k, "captions": v}) for k, v in CAPTIONS.items()),
    "list": json.dumps([{"image": k, "captions": c} for k, v in CAPTIONS.items() for c in v]),
    "flickr": "\n".join(f"{k}#{n}\t{c}" for k, v in CAPTIONS.items() for n, c in enumerate(v)),
    "coco": json.dumps(
        {
            "images": [{"id": i, "file_name": name} for i, (name, _) in NUMBERED],
            "annotations": [{"image_id": i, "caption": c} for i, (_, v) in NUMBERED for c in v],
        },
        indent=1,
    ),
    "karpathy": json.dumps(
        {
            "images": [
                {
                    "filename": k,
                    "cocoid": i,
                    "split": "restval",
                    "sentences": [{"raw": c} for c in v],
                }
                for i, (k, v) in NUMBERED
            ]
        }
    ),
}


@pytest.fixture
def files(tmp_path):
    """Twenty records with no split, and a vector for each."""
    (tmp_path / "features").mkdir()
    for n in range(20):
        np.save(tmp_path / "features" / f"{n}.npy", np.full(3, n))
    records = [{"image": f"{n}.jpg", "captions": [f"thing {n}"], "n": n} for n in range(20)]
    write_lines(tmp_path / "captions.jsonl", records)
    return tmp_path


def prepare(folder, out="data", **options):
    return rlcap.prepare(
        folder / "captions.jsonl", folder / out, features=folder / "features", **options
    )


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("as_saved", [str, lambda t: "\ufeff\r\n" + t.replace("\n", "\r\n\r\n")])
def test_every_format_gives_the_same_examples(name, as_saved, tmp_path):
    (tmp_path / "captions").write_bytes(as_saved(FORMATS[name]).encode())
    examples = read_captions(tmp_path / "captions")
    assert {e.image: e.captions for e in examples} == CAPTIONS
    has_ids = name in ("coco", "karpathy")
    assert [e.image_id for e in examples] == ([7, 8] if has_ids else list(CAPTIONS))


@given(st.lists(st.text(st.characters(codec="utf-8")).filter(str.strip), min_size=1, max_size=4))
def test_any_caption_survives_json_lines(tmp_path_factory, captions):
    path = tmp_path_factory.mktemp("any") / "captions.jsonl"
    lines = [json.dumps({"image": n, "captions": captions}, ensure_ascii=False) for n in "ab"]
    path.write_text("\n".join(lines), encoding="utf-8")
    expected = [normalize("NFC", caption).split() for caption in captions]
    assert [caption.split() for caption in read_captions(path)[1].captions] == expected


GOOD = '{"image": "a", "captions": ["x"]}\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no captions"),
        (GOOD + '{"image": "b", "captions": ["x"]', "line 2, column 33: not valid JSON"),
        (GOOD + '{"image": "b"}', 'line 2: "captions" is missing'),
        (GOOD + '{"image": 3, "captions": ["x"]}', 'line 2: "image" must be text'),
        (GOOD + '{"image": "b", "captions": []}', "line 2: b has no captions"),
        (GOOD + '{"image": "b", "captions": [null]}', "line 2: None is not a caption"),
        (GOOD + '{"image": "b", "captions": ["x"], "split": "tset"}', "not 'tset'"),
        (GOOD + '{"image": "a", "captions": ["x"], "split": "test"}', "earlier with other split"),
        (GOOD + "[1]", "line 2: expected an object"),
        ("a.jpg#0\ta dog\t0.9", "line 1: expected a Flickr token line"),
        ("a.jpg#0\ta dog\na.jpg a cat", "line 2: expected a Flickr token line"),
        (
            '{"images": [{"id": 1}], "annotations": [{"image_id": 2, "caption": "x"}]}',
            r"annotations\[0\]: no entry",
        ),
        ('{"annotations": [{"image_id": 2, "bbox": []}]}', '"caption" is missing'),
        ("a.jpg#0\tun café".encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_malformed_file_is_refused_with_its_place(text, message, tmp_path):
    (tmp_path / "captions").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(RlcapError, match=message):
        read_captions(tmp_path / "captions")


def test_features_and_columns_stay_with_their_images(files):
    data = prepare(files)
    assert [e.columns["n"] for e in data.examples] == data.features.pooled[:, 0].tolist()
    assert isinstance(data.features.pooled, np.memmap)
    assert data.features.sizes == {"pooled": 3}


def test_missing_splits_are_drawn_from_the_seed(files):
    first, same, other = (prepare(files, f"d{n}", seed=s) for n, s in enumerate((0, 0, 1)))
    assert [len(first.split(name)) for name in ("train", "val", "test")] == [16, 2, 2]
    assert first.fingerprint == same.fingerprint != other.fingerprint


def test_split_lists_beside_the_captions_are_used(files, cli):
    (files / "My.trainImages.txt").write_text("0.jpg\r\n1.jpg\r\n2.jpg\r\n")
    (files / "dev.txt").write_text("3 1\n")
    (files / "my_test.txt").write_text("images/4.JPG\nother.jpg\n")
    code, _, err = cli("prepare", "captions.jsonl", "--features", "features", "--out", "data")
    assert code == 0
    assert "Left out 15 images" in err
    assert "have no captions: other.jpg" in err
    assert [e.split for e in rlcap.open_data("data").examples] == ["train"] * 3 + ["val", "test"]
    (files / "dev.txt").write_text("3\n2\n")
    with pytest.raises(RlcapError, match=r"dev\.txt, line 2: 2 is also listed for train"):
        prepare(files, "again")
    (files / "dev.txt").write_text("photo-3.jpg\n")
    with pytest.raises(RlcapError, match=r"dev\.txt beside .* names none of its images"):
        prepare(files, "again")


def test_regions_are_kept_and_pooled(files):
    for n in range(20):
        (files / "features" / f"{n}.npy").unlink()
        rows = np.arange(n + 1.0)[:, None] * np.ones(3)
        np.savez(files / "features" / f"{n}.npz", feat=rows, boxes=np.ones((n + 1, 4)))
    batch = prepare(files).batch(torch.tensor([2, 0]), CPU)
    regions, real = batch.regions
    assert batch.pooled[:, 0].tolist() == [1, 0]
    assert regions[0, :, 0].tolist() == [0, 1, 2]
    assert real.tolist() == [[True] * 3, [True, False, False]]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "no features for 5.jpg"),
        (lambda path: np.save(path, np.ones(4)), "has width 4"),
        (lambda path: np.save(path, np.full(3, np.nan)), "NaN"),
        (lambda path: np.save(path, np.ones((3, 2, 2))), "one row a region"),
        (lambda path: np.save(path, np.array([{}], object)), "pickles are never opened"),
        (lambda path: path.write_bytes(pickle.dumps([1, 2, 3])), "pickles are never opened"),
        (lambda path: path.write_bytes(b""), "not a whole NumPy file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "not a whole NumPy file"),
        (lambda path: np.save(path, np.full(3, 1e300)), "infinite"),
    ],
)
def test_bad_features_are_refused_or_skipped(files, spoil, message):
    spoil(files / "features" / "5.npy")
    with pytest.raises(RlcapError, match=message):
        prepare(files)
    assert not (files / "data").exists()
    data = prepare(files, skip_broken=True)
    assert data.features.pooled[:, 0].tolist() == [n for n in range(20) if n != 5]
    assert sorted(path.name for path in files.iterdir()) == ["captions.jsonl", "data", "features"]


def test_prepared_data_is_never_overwritten(files, refused):
    before = prepare(files).fingerprint
    arguments = "captions.jsonl", "--features", "features", "--seed", 1
    assert "already exists" in refused("prepare", *arguments, "--out", "data")
    assert "--images" in refused("prepare", "captions.jsonl", "--out", "other")
    assert "cannot read no.json" in refused("prepare", "no.json", *arguments[1:], "--out", "other")
    assert rlcap.open_data("data").fingerprint == before


def test_damaged_or_newer_data_is_refused(files):
    prepare(files)
    (files / "data" / "examples.jsonl").write_text("")
    with pytest.raises(RlcapError, match="damaged"):
        rlcap.open_data(files / "data")
    (files / "data" / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(RlcapError, match="newer rlcap"):
        rlcap.open_data(files / "data")


@pytest.mark.parametrize("name", ["examples.jsonl", "manifest.json", "pooled.npy", "regions.npy"])
def test_any_cut_or_lost_file_is_a_message(files, name):
    np.save(files / "features" / "3.npy", np.ones((2, 3)))
    prepare(files)
    whole = (path := files / "data" / name).read_bytes()
    for length in range(0, len(whole) - 1, len(whole) // 25):
        path.write_bytes(whole[:length])
        with pytest.raises(RlcapError, match=r"damaged|not valid JSON"):
            rlcap.open_data(files / "data")
    path.unlink()
    with pytest.raises(RlcapError, match=r"damaged|not a prepared data set"):
        rlcap.open_data(files / "data")


def test_a_pickle_in_a_data_set_is_not_opened(files):
    class Trap:
        def __reduce__(self):
            return open, (str(files / "sprung"), "w")

    prepare(files)
    np.save(files / "data" / "pooled.npy", np.array([[Trap()]] * 20))
    with pytest.raises(RlcapError, match=r"pooled\.npy .* no plain array"):
        rlcap.open_data(files / "data")
    assert not (files / "sprung").exists()


def test_the_digest_follows_every_feature(files):
    np.save(files / "features" / "3.npy", [[1, 2, 3], [3, 2, 1]])
    first, same = prepare(files, "first"), prepare(files, "same")
    np.save(files / "features" / "3.npy", [[3, 2, 1], [1, 2, 3]])  # With the same mean.
    other = prepare(files, "other")
    assert first.features_digest == same.features_digest != other.features_digest
    assert first.fingerprint == other.fingerprint


def test_scenes_follow_their_seed_and_have_five_wordings():
    first, again = (make_scenes.__wrapped__(20, 2, 2, seed=3) for _ in range(2))
    assert first.fingerprint == again.fingerprint != make_scenes(20, 2, 2, seed=4).fingerprint
    np.testing.assert_array_equal(first.features.pooled, again.features.pooled)
    assert all(len(set(example.captions)) == 5 for example in first.examples)


def test_scene_features_come_from_the_pixels(scenes, data):
    np.testing.assert_allclose(
        rlcap.open_data(data).features.pooled, scenes.features.pooled, atol=1e-6
    )
    encoder = PixelEncoder()
    mirrored = encoder.resize(scenes.open_image(0))[:, ::-1]
    assert not np.allclose(encoder.encode([mirrored], [[]])[0][0], scenes.features.pooled[0])


@needs_shared
@pytest.mark.parametrize(
    ("name", "images", "captions"),
    [
        ("flickr8k/Flickr8k.token.txt", 8092, 40460),
        ("coco/captions_val2017.json", 5000, 25014),
        ("karpathy/dataset_flickr8k_rebuilt_sample.json", 500, 2500),
    ],
)
def test_real_files_are_read_whole(name, images, captions):
    examples = read_captions(SHARED / name)
    assert (len(examples), sum(len(e.captions) for e in examples)) == (images, captions)
