"""Input past a limit is refused with one message, and input up to it is scored."""

import gzip
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest
from conftest import write_lines
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rlcap import RlcapError, limits
from rlcap.data.entities import add_entity_graphs
from rlcap.data.example import Example
from rlcap.evaluation.scorer import Scorer
from rlcap.graphs.asg import Graph, GraphObject
from rlcap.graphs.asg_json import parse_graph
from rlcap.rewards.graph import GraphCoverage
from rlcap.text.json_stream import stream_items
from rlcap.text.tokenizer import detokenize, tokenize

CAPPED = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
runpy.run_module("rlcap")
"""
BOX = {"box": [0, 0, 1, 1]}
PREPARE = "prepare", "given.json", "--out", "data", "--device", "cpu"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def score(record):
    write_lines(Path("given.json"), [{"image": "1.png"} | record])
    return (
        "score",
        write_lines(Path("results.json"), [{"image": "1.png", "caption": "a"}]),
        "given.json",
    )


def prepare(*options):
    Path("photos").mkdir()
    for name in "123":
        Image.new("RGB", (8, 8), (int(name), 0, 0)).save(f"photos/{name}.png")
    write_lines(Path("given.json"), [{"image": f"{n}.png", "captions": "a dog"} for n in "123"])
    return *PREPARE, "--images", "photos", "--encoder", "pixels", *options


def scene(objects, attributes):
    box = {"x": 0, "y": 0, "w": 1, "h": 1, "attributes": [f"a{n}" for n in range(attributes)]}
    listed = [{"object_id": n, "name": "dog", **box} for n in range(objects)]
    write_lines(Path("given.json"), [[{"image_id": 1, "objects": listed, "relationships": []}]])
    return PREPARE


def long_caption():
    return score({"captions": "狗" * 1_000_000})


def many_captions():
    return score({"captions": ["a dog"] * 100_000})


def large_caption_graph():
    return score({"captions": "a", "graphs": [{"objects": [BOX | {"attributes": 100}] * 5}]})


def many_objects():
    return scene(20_000, 0)


def many_nodes():
    return scene(100, 50)


def deep_nesting():
    Path("given.json").write_text("[" * 1_000_000)
    return PREPARE


def many_pixels():
    command = prepare()
    png = bytearray(Path("photos/1.png").read_bytes())
    png[16:24] = struct.pack(">II", 50_000, 50_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    Path("photos/1.png").write_bytes(png)
    return command


def write_bomb(name="1.xml", kind=tarfile.REGTYPE):
    header = tarfile.TarInfo(name)
    header.size, header.type = 2 << 30, kind
    zeros = gzip.compress(bytes(1 << 20))
    Path("bomb.tgz").write_bytes(gzip.compress(header.tobuf()) + zeros * 2049)
    return "bomb.tgz"


def archive_bomb():
    return prepare("--entities", write_bomb())


def write_entities(xml):
    Path("entities").mkdir()
    Path("entities/1.xml").write_bytes(xml)
    Path("entities/1.txt").write_text("a dog")
    return "entities"


def laughs(encoding="utf-8"):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    return write_entities(
        f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><a>&e10;</a>'.encode(encoding)
    )


def large_entities_file():
    folder = write_entities(b"")
    with Path(folder, "1.xml").open("wb") as file:
        file.truncate(2 << 30)  # A hole, which takes no disk.
    return prepare("--entities", folder)


def xml_expansion():
    return prepare("--entities", laughs())


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize(
    ("write", "limit"),
    [
        (long_caption, f"{limits.CAPTION_CHARACTERS:,}"),
        (many_captions, f"{limits.CAPTIONS_AN_IMAGE:,}"),
        (
            large_caption_graph,
            f"505 objects, attributes and relations, and the limit is {limits.CAPTION_GRAPH_NODES}",
        ),
        (many_objects, f"20,000 objects, and the limit is {limits.GRAPH_OBJECTS}"),
        (many_nodes, f"the limit is {limits.GRAPH_NODES:,}"),
        (deep_nesting, f"limit of {limits.NESTING}"),
        (many_pixels, f"{limits.IMAGE_PIXELS:,}"),
        (archive_bomb, f"{limits.ARCHIVE_GROWTH} times"),
        (large_entities_file, f"{limits.ENTITIES_FILE_BYTES:,} bytes"),
        (xml_expansion, "XML entities"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_command_line_refuses_under_a_memory_cap(write, limit):
    done = subprocess.run([sys.executable, "-c", CAPPED, *write()], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("error:")) == (1, "", 1)
    assert "Traceback" not in done.stderr
    assert limit in done.stderr


def write_zip(method):
    with zipfile.ZipFile("bomb.zip", "w", method) as archive:
        archive.writestr("1.xml", bytes(3_000_000))
    return "bomb.zip"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: write_bomb("unwanted.bin"), "100 times"),
        (lambda: write_bomb(kind=tarfile.GNUTYPE_LONGNAME), "100 times"),
        (lambda: write_zip(zipfile.ZIP_DEFLATED), "100 times"),
        (lambda: write_zip(zipfile.ZIP_STORED), "over the limit"),
        (lambda: write_zip(zipfile.ZIP_BZIP2), "give the folder"),
        (lambda: laughs("utf-16"), "XML entities"),
    ],
)
def test_other_ways_to_swell_entities(write, message):
    with pytest.raises(RlcapError, match=message):
        add_entity_graphs([Example("1.jpg", 1, ["a dog"])], Path(write()))


@given(st.text('\\"[]{}a'), st.integers(65_500, 65_540))
def test_brackets_in_streamed_text_are_no_nesting(tmp_path_factory, text, padding):
    items = ["a" * padding, text * 3, "[" * 100]
    path = write_lines(tmp_path_factory.getbasetemp() / "stream.json", [items])
    assert list(stream_items(path)) == items


def test_a_graph_at_the_limit_is_read():
    graph = parse_graph({"objects": [BOX] * limits.CAPTION_GRAPH_NODES}, "here")
    assert len(graph.nodes()) == limits.CAPTION_GRAPH_NODES


def longest(piece):
    return (piece * limits.CAPTION_CHARACTERS)[: limits.CAPTION_CHARACTERS]


@pytest.mark.parametrize("piece", ["a", "!", "a+", "-1", "é,", "狗"])
def test_the_longest_chunk_is_split(piece):
    assert detokenize(tokenize(longest(piece))).replace(" ", "") == longest(piece).replace(",", "")


@pytest.mark.parametrize("piece", ["and ", "a dog on "])
def test_the_longest_caption_is_scored(piece):
    caption = longest(piece)
    scorer = Scorer([[caption], ["the cat"]], ["bleu", "rouge", "cider", "spice"])
    scores = scorer([caption, ""])
    assert scores["ROUGE_L"].per_caption == pytest.approx([1, 0])
    assert scores["CIDEr"].per_caption == pytest.approx([10, 0], abs=0.01)


def test_coverage_finds_an_object_after_a_thousand_others():
    graph = Graph((GraphObject((0, 0, 1, 1), (), "dog"),))
    assert GraphCoverage()([tokenize("a cat on " * 1100 + "a dog")], [graph])[0] > 0
