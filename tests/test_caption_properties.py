"""Any data set reads back the same however it is saved, and no file crashes the reader."""

import csv
import io
import json
from contextlib import suppress
from unicodedata import normalize

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcap import RlcapError
from rlcap.data.example import Example
from rlcap.data.results import Results, read_results
from rlcap.data.sources import Reading, Sources

PIECES = st.sampled_from([*"\"',;|\t\n \xa0\u2028#[{\\", "NA", "null", "007", "dog", "é", "犬"])
LETTERS = st.characters(codec="utf-8", exclude_categories=["Cc", "Cf"])
# A line of a caption that starts like a row is taken for one, so each starts with two words.
CAPTION = st.lists(PIECES | LETTERS, max_size=8).map(
    lambda pieces: "a" + "".join(pieces).replace("\n", "\nand then ")
)
NAME = st.text("ab é()[]'", max_size=5).map(lambda stem: f"p{stem}.jpg")
DATA = st.dictionaries(NAME, st.lists(CAPTION, min_size=1, max_size=4), min_size=1, max_size=4)


def pairs(data):
    return [(image, caption) for image, captions in data.items() for caption in captions]


def one_line(caption):
    return " ".join(caption.split())


def coco(data):
    images = [{"id": image, "file_name": image} for image in data]
    annotations = [{"image_id": image, "caption": caption} for image, caption in pairs(data)]
    return json.dumps({"images": images, "annotations": annotations}, indent=1)


def karpathy(data):
    images = [{"filename": k, "sentences": [{"raw": c} for c in v]} for k, v in data.items()]
    return json.dumps({"images": images})


def json_lines(image_key, caption_key, items):
    records = ({image_key: image, caption_key: captions} for image, captions in items)
    return "\n\n".join(json.dumps(record, ensure_ascii=False) for record in records)


TEXTS = {
    "coco.json": coco,
    "karpathy.json": karpathy,
    "native.jsonl": lambda data: json_lines("image", "captions", data.items()),
    "metadata.jsonl": lambda data: json_lines("file_name", "text", pairs(data)),
    "token.txt": lambda data: "\n".join(f"{k}#0\t{one_line(c)}" for k, c in pairs(data)),
}
TABLES = {
    "long": lambda data: [("image", "caption"), *pairs(data)],
    "indexed": lambda data: (
        [("", "comment", "image name")]
        + [(n, caption, image) for n, (image, caption) in enumerate(pairs(data))]
    ),
    "wide": lambda data: (
        [("file_name", *(f"caption_{n}" for n in range(4)))]
        + [(image, *captions) for image, captions in data.items()]
    ),
    "listed": lambda data: [("image", "captions"), *data.items()],
}


@st.composite
def savers(draw):
    """A way to save text, and the encoding to read it with."""
    newline = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    saved, named = draw(st.sampled_from([("utf-8",) * 2, ("utf-8-sig", "utf-8"), ("utf-16",) * 2]))
    return lambda path, text: path.write_text(text, saved, newline=newline), named


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("any")


def assert_reads_back(path, data, encoding="utf-8"):
    examples = Sources(path, Reading(encoding=encoding)).examples()
    expected = [Example(k, k, [one_line(normalize("NFC", c)) for c in v]) for k, v in data.items()]
    assert sorted(examples, key=lambda e: e.image) == sorted(expected, key=lambda e: e.image)


@given(DATA, savers())
def test_text_formats_read_back(tmp_path_factory, data, saver):
    (save, encoding), folder = saver, tmp_path_factory.mktemp("texts")
    for image, captions in data.items():
        (folder / image).touch()
        save((folder / image).with_suffix(".txt"), "\n".join(map(one_line, captions)))
    assert_reads_back(folder, data, encoding)
    for name, write in TEXTS.items():
        save(folder / name, write(data))
        assert_reads_back(folder / name, data, encoding)


@settings(max_examples=120)
@given(
    DATA,
    savers(),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from([[], [["Captions, second draft", "", ""], []]]),
    st.sampled_from([[], [[]], [["", ""]]]),
)
def test_tables_read_back(folder, data, saver, delimiter, quoting, case, title, gap):
    save, encoding = saver
    for layout in TABLES.values():
        (header, *rows), text = layout(data), io.StringIO()
        writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n")
        writer.writerows([*title, map(case, header), *(one for row in rows for one in (*gap, row))])
        save(folder / "table.csv", text.getvalue())
        assert_reads_back(folder / "table.csv", data, encoding)


@given(DATA, st.booleans(), st.booleans())
def test_parquet_reads_back(folder, data, has_lists, has_bytes):
    records = [
        {"image": {"bytes": b"x", "path": image} if has_bytes else image, "caption": captions}
        for image, captions in (data.items() if has_lists else pairs(data))
    ]
    pq.write_table(pa.Table.from_pylist(records), folder / "shard", row_group_size=3)
    assert_reads_back(folder / "shard", data)


KEYS = st.sampled_from(
    "image images image_id id file_name filename caption captions text split annotations data "
    "sentences raw question questions answers regions graphs a.jpg".split()
)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | KEYS | st.sampled_from(["", "train", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)
STARTS = st.sampled_from(["", "image,caption\n", "image_id\tcaption\n", "a.jpg#0\t", "PAR1", "["])
CONTENTS = (
    st.binary()
    | VALUES.map(lambda value: json.dumps(value).encode())
    | st.builds(lambda a, b: (a + "".join(b)).encode(), STARTS, st.lists(PIECES | KEYS))
)


def read_or_refuse(path):
    """Whatever is read can be stored."""
    with suppress(RlcapError):
        for one in Sources(path, Reading()).examples():
            assert one.questions or (one.captions and all(one.captions))
            assert json.dumps([one.image, one.captions, one.columns], ensure_ascii=False).encode()


@settings(max_examples=400)
@given(CONTENTS, st.sampled_from(["any.csv", "any.json", "any.txt"]))
def test_any_bytes_are_read_or_refused(folder, content, name):
    (folder / name).write_bytes(content)
    read_or_refuse(folder / name)
    with suppress(RlcapError):
        assert read_results(Results(folder / name), [Example("a.jpg", 7, ["x"])]).keys() == {0}


@settings(max_examples=150)
@given(st.integers(0, 2000), st.integers(1, 255))
def test_damaged_parquet_is_read_or_refused(folder, position, change):
    records = [{"image": {"bytes": b"x", "path": "a.jpg"}, "caption": ["a dog"], "n": 1.5}]
    pq.write_table(pa.Table.from_pylist(records), folder / "damaged.parquet", store_schema=False)
    content = bytearray((folder / "damaged.parquet").read_bytes())
    content[position % len(content)] ^= change
    (folder / "damaged.parquet").write_bytes(content)
    read_or_refuse(folder / "damaged.parquet")
