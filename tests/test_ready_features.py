"""Each form of ready features gives the arrays that went into it."""

import base64
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import SHARED, needs_shared, write_lines
from hypothesis import given, settings
from hypothesis import strategies as st

import rlcap
from rlcap import RlcapError

IDS = 42, 7, 1000, 9


def regions_of(counts, width=5):
    rng = np.random.default_rng(0)
    return {i: rng.normal(size=(n, width)).astype("f4") for i, n in zip(IDS, counts, strict=True)}


REGIONS = regions_of([3, 2, 1, 4])


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_captions(Path())


def write_captions(folder, name="photo{}.jpg", ids=True):
    records = [{"image": name.format(i), "captions": ["a"], "split": "train"} for i in IDS]
    for record, image_id in zip(records, IDS, strict=True):
        record.update({"image_id": image_id} if ids else {})
    return write_lines(folder / "captions.jsonl", records)


def prepare(features, out="data", **options):
    return rlcap.prepare("captions.jsonl", out, features=features, **options)


def assert_holds(data, regions, pooled=None):
    features, arrays = data.features, list(regions.values())
    means = [array.mean(0) for array in arrays]
    np.testing.assert_array_equal(features.pooled, means if pooled is None else pooled)
    if max(map(len, arrays)) == 1:
        assert features.regions is None
    else:
        np.testing.assert_array_equal(features.regions, np.concatenate(arrays))
        assert np.diff(features.region_starts).tolist() == list(map(len, arrays))


def tsv_line(image_id, rows):
    boxes, values = (base64.b64encode(a).decode() for a in (np.ones((len(rows), 4), "f4"), rows))
    return f"{image_id}\t640\t480\t{len(rows)}\t{boxes}\t{values}\n"


def tsv(folder, regions):
    (folder / "f.tsv").write_text("".join(tsv_line(*one) for one in sorted(regions.items())))
    return folder / "f.tsv"


def shards(folder, regions):
    for number, one in enumerate(reversed(regions.items())):
        (folder / f"f.tsv.{number}").write_text(tsv_line(*one))
    return folder / "f.tsv"


def shard_list(folder, regions):
    return sorted(shards(folder, regions).parent.glob("f.tsv.*"))


def shard_folder(folder, regions):
    return shards(folder, regions).parent


def numpy_files(folder, regions):
    for image_id, rows in regions.items():
        np.savez_compressed(folder / f"{image_id}.npz", feat=np.asfortranarray(rows))
    return folder


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[str(name)] = array
    return path


def by_id(folder, regions):
    return hdf5(folder / "f.h5", regions)


def meshed_memory(folder, regions):
    kinds = {"features": 1, "boxes": 2, "cls_prob": 3}
    arrays = {f"{i}_{kind}": n * rows for i, rows in regions.items() for kind, n in kinds.items()}
    return hdf5(folder / "f.hdf5", arrays)


def groups(folder, regions):
    return hdf5(folder / "no_suffix", {f"{i:012}/features": rows for i, rows in regions.items()})


def padded(folder, regions):
    ids = sorted(regions)
    counts = [len(regions[i]) for i in ids]
    whole = [np.pad(regions[i], [(0, 7 - len(regions[i])), (0, 0)]) for i in ids]
    return hdf5(folder / "f.h5", {"features": whole, "image_id": ids, "num_boxes": counts})


FORMS = tsv, shards, shard_list, shard_folder, numpy_files, by_id, meshed_memory, groups, padded


@pytest.mark.parametrize("write", FORMS)
@settings(max_examples=8)
@given(counts=st.lists(st.integers(1, 6), min_size=4, max_size=4), width=st.integers(2, 9))
def test_every_form_gives_its_arrays(tmp_path_factory, write, counts, width):
    folder, regions = tmp_path_factory.mktemp("form"), regions_of(counts, width)
    data = rlcap.prepare(write_captions(folder), folder / "data", features=write(folder, regions))
    assert_holds(data, regions)


@pytest.mark.parametrize("write", [tsv, numpy_files])
@pytest.mark.parametrize("name", ["val2014/COCO_val2014_{:012}.jpg", "{}.jpg"])
def test_captions_without_ids_are_matched_by_name(write, name):
    write_captions(Path(), name, ids=False)
    assert_holds(prepare(write(Path(), REGIONS)), REGIONS)


def test_one_array_can_be_named_by_files():
    names, vectors = [f"photo{i}.jpg" for i in IDS[::-1]], np.arange(8.0).reshape(4, 2)
    data = prepare(hdf5("f.h5", {"features": vectors, "ids": names}))
    np.testing.assert_array_equal(data.features.pooled, vectors[::-1])


def test_an_id_is_never_mixed_up_with_another_images_file_name():
    records = [{"image": f"{n + 1}.jpg", "image_id": n, "captions": ["a"]} for n in range(4)]
    write_lines(Path("captions.jsonl"), records)
    data = prepare(hdf5("f.h5", {n: [n, n] for n in (1, 2, 3, 4)}))
    assert data.features.pooled[:, 0].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("suffix", ["", ".h5"])
@pytest.mark.parametrize("given_as", ["talk_fc{}", "talk_att{}", "talk"])
def test_image_captioning_pytorchs_pair(suffix, given_as):
    regions, pooled = regions_of([4] * 4), {i: np.full(3, i, "f4") for i in IDS}
    grids = {i: rows.reshape(2, 2, 5) for i, rows in regions.items()}
    if suffix:
        hdf5("talk_fc.h5", pooled), hdf5("talk_att.h5", grids)
    else:
        Path("talk_fc").mkdir(), Path("talk_att").mkdir()
        numpy_files(Path("talk_att"), grids)
        for image_id, vector in pooled.items():
            np.save(f"talk_fc/{image_id}", vector)
    assert_holds(prepare(given_as.format(suffix)), regions, list(pooled.values()))


def each_line(change):
    return lambda text: "".join(f"{change(line.split(chr(9)))}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "as_saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: "image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n" + text.rstrip(),
        lambda text: text + text,
        each_line(lambda cells: "\t".join(f'"{cell}"' for cell in cells) + "\t"),
        each_line(lambda cells: "\t".join(cells[:4] + [f"b'{cell}'" for cell in cells[4:]])),
        each_line(lambda cells: "\t".join([*cells[:3], *["AAAA"] * 4, *cells[3:]])),
    ],
)
def test_a_tsv_as_other_tools_write_it(as_saved):
    path = tsv(Path(), REGIONS)
    path.write_bytes(as_saved(path.read_text()).encode())
    assert_holds(prepare(path), REGIONS)


LAST = tsv_line(1000, REGIONS[1000])


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("", r"no features for photo1000\.jpg \(id 1000\)"),
        (LAST[:-3], "line 4: the features are cut short"),
        (LAST.strip() + tsv_line(5, REGIONS[7]), "line 4: expected image_id"),
        (LAST[:9], "line 4: expected image_id"),
        (LAST.replace("\t1\t", "\t2\t"), "line 4: the boxes are not those of 2 regions"),
        (LAST[:-6] + "?" + LAST[-5:], "line 4: the features are not base64"),
        (tsv_line(1000, np.full((1, 5), np.nan, "f4")), "line 4 holds NaN"),
        (tsv_line(1000, np.ones((1, 6), "f4")), "line 4 has width 6, but most have 5"),
        (LAST + tsv_line(1000, REGIONS[7]), "line 4: .*line 5 has other features"),
    ],
)
def test_a_broken_line_is_named_or_skipped(last_line, message):
    others = {image_id: rows for image_id, rows in REGIONS.items() if image_id != 1000}
    with tsv(Path(), others).open("a") as file:
        file.write(last_line)
    with pytest.raises(RlcapError, match=message):
        prepare("f.tsv")
    assert_holds(prepare("f.tsv", skip_broken=True), others)


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_reads_no_other_file(way):
    hdf5("other.h5", {"secret": REGIONS[7]})
    with h5py.File(by_id(Path(), REGIONS), "r+") as file:
        del file["7"]
        if way == "link":
            file["7"] = h5py.ExternalLink("other.h5", "secret")
        elif way == "storage":
            file.create_dataset("7", (2, 5), "u1", external=[("other.h5", 0, 10)])
        else:
            layout = h5py.VirtualLayout((2, 5), "f4")
            layout[:] = h5py.VirtualSource("other.h5", "secret", (2, 5))
            file.create_virtual_dataset("7", layout)
    with pytest.raises(RlcapError, match='"7" is a link or is stored in another file'):
        prepare("f.h5")


def test_files_that_hold_no_usable_features_are_refused():
    with h5py.File(by_id(Path(), REGIONS), "r+") as file:
        del file["7"]
        file.create_dataset("7", (10**6, 10**6), "f4", chunks=(1, 1))
    Path("cut.h5").write_bytes(Path("f.h5").read_bytes()[:999])
    for features, message in [
        ("f.h5", r"shape \(1000000, 1000000\)"),
        ("cut.h5", "not a whole HDF5 file"),
        (hdf5("bare.h5", {"features": np.ones((4, 2))}), 'needs an array "ids"'),
        ("captions.jsonl", "no whole line of bottom-up-attention features"),
        (numpy_files(Path(), REGIONS) / "7.npz", "give the folder"),
        ("absent", "absent does not exist"),
        (["f.h5", "captions.jsonl"], "features of one kind"),
    ]:
        with pytest.raises(RlcapError, match=message):
            prepare(features)


def test_the_same_features_in_two_splits_are_reported(cli):
    splits = "train", "train", "val", "test"
    records = [
        {"image": f"{i}.jpg", "captions": ["a"], "split": split}
        for i, split in zip(IDS, splits, strict=True)
    ]
    write_lines(Path("captions.jsonl"), records)
    tsv(Path(), REGIONS | {9: REGIONS[7]})
    code, _, err = cli("prepare", "captions.jsonl", "--features", "f.tsv", "--out", "data")
    assert code == 0
    assert "the same features" in err
    assert Path("data/repeats.txt").read_text() == "7.jpg (train)\t9.jpg (test)\n"


@needs_shared
def test_real_regions_survive_a_tsv():
    real = np.load(SHARED / "region_features" / "COCO_test2015_000000000001.npy")
    regions = {image_id: real[n:] for n, image_id in enumerate(IDS)}
    assert_holds(prepare(tsv(Path(), regions)), regions)


def test_the_command_line_takes_several_files(cli):
    flags = [part for file in shard_list(Path(), REGIONS) for part in ("--features", file)]
    assert cli("prepare", "captions.jsonl", *flags, "--out", "data")[0] == 0
    assert_holds(rlcap.open_data("data"), REGIONS)


def test_ready_features_are_prepared_without_torch():
    command = f"prepare captions.jsonl --features {tsv(Path(), REGIONS)} --out data".split()
    program = f"""
import sys, rlcap.cli
assert not rlcap.cli.main({command})
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert_holds(rlcap.open_data("data"), REGIONS)
