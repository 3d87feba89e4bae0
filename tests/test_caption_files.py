"""Tables, Parquet, folders, several files, results files and the limits on them."""

import io
import json
import subprocess
import sys
from copy import deepcopy
from datetime import date
from pathlib import Path
from unicodedata import normalize

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import SHARED, needs_shared
from PIL import Image

import rlcap
from rlcap import RlcapError
from rlcap.data.example import Example, Question
from rlcap.data.results import Results, holds_answers, read_answers, read_results
from rlcap.data.sources import Reading, Sources
from rlcap.limits import CAPTION_CHARACTERS, CAPTIONS_AN_IMAGE, NESTING

CAPTIONS = {"a.jpg": ["A dog, running", "NA"], "b.jpg": ["007"]}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content="", encoding="utf-8"):
    """Text as it stands, and records as Parquet or JSON Lines."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet") and not isinstance(content, str):
        pq.write_table(pa.Table.from_pylist(content), name, row_group_size=2)
    else:
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        Path(name).write_bytes(text.encode(encoding))
    return name


def read(*given, **reading):
    return Sources(given, Reading(**reading)).examples()


def captions(*given, **reading):
    return {one.image: one.captions for one in read(*given, **reading)}


def splits(*given):
    sources = Sources(given, Reading())
    return {one.image: one.split for one in sources.split(sources.examples(), seed=0)}


def table(name, *images):
    return save(name, "image,caption\n" + "".join(f"{image},a thing\n" for image in images))


@pytest.mark.parametrize(
    "text",
    [
        'image,caption\na.jpg,"A dog, running"\na.jpg,NA\nb.jpg,007',
        'image , caption\n"a.jpg" , "A dog, running" \na.jpg, NA\nb.jpg, 007',
        "sep=;\nMy captions;;\n;;\nFile Name;TEXT;\na.jpg;A dog, running;\n;;\na.jpg;NA\nb.jpg;007",
        "[Draft] #1 of 2\n\nimage\tcaption\na.jpg#0\tA dog, running\na.jpg#1\tNA\nb.jpg#0\t007",
        ',image,caption\n0,a.jpg,"A dog,\r\n\xa0running"\n1,a.jpg,NA\n,image,caption\n0,b.jpg,007',
        'image,caption_10,caption_2\na.jpg,NA,"A dog, running"\nb.jpg,,007',
        'image,caption,caption\na.jpg,"A dog, running",NA\nb.jpg,007',
        "image;captions\na.jpg;['A dog, running', \"NA\"]\nb.jpg;['007']",
        "image;captions\na.jpg;\"['A dog, running'\n 'NA']\"\nb.jpg;['007']",
        'a.jpg,"A dog, running"\na.jpg,NA\nb.jpg,007',
        "a.jpg#0 A dog, running\na.jpg#1 NA\nb.jpg#0 007",
        json.dumps(CAPTIONS),
        '{"file_name": "a.jpg", "text": ["A dog, running", "NA"]}\n'
        '{"file_name": "b.jpg", "text": "007"}',
        '[{"Image": "b.jpg", "caption1": "007"},'
        '{"Image": "a.jpg", "caption1": "A dog, running", "caption2": "NA", "caption3": NaN}]',
    ],
)
def test_tables_as_people_save_them(text):
    examples = read(save("captions.txt", text))
    assert {one.image: one.captions for one in examples} == CAPTIONS
    assert [one.columns for one in examples] == [{}, {}]


def test_a_flickr_line_is_no_header():
    caption = "A logo , photo , text , and more"
    assert captions(save("c.csv", f"a.jpg#0 {caption}")) == {"a.jpg": [caption]}


def test_json_below_a_comment_is_refused_as_json():
    with pytest.raises(RlcapError, match="line 1, column 1: not valid JSON"):
        read(save("c.jsonl", '// Exported\n{"file_name": "a.jpg", "text": "x"}'))


def test_kaggles_flickr30k_has_loose_quotes_and_a_short_row(caplog):
    rows = '1.jpg| 0| " Stop says a sign', '1.jpg| 1| A 5 " nail', "1.jpg| 2   A dog , wet ."
    [one] = read(save("results.csv", "\n".join(["image_name| comment_number| comment", *rows])))
    assert one.captions == ['" Stop says a sign', 'A 5 " nail', "A dog , wet ."]
    assert (one.columns, caplog.text) == ({}, "")


@pytest.mark.parametrize("names", [("a.jpg", "b.jpg"), ("1", "2")])
def test_a_stray_quote_swallows_no_row(names):
    text = 'image\tcaption\n{}\t"Stop now\n{}\tA nail of 5"\n'.format(*names)
    assert list(captions(save("c.tsv", text)).values()) == [['"Stop now'], ['A nail of 5"']]
    with pytest.raises(RlcapError, match="line 2: a quote is not closed"):
        read(save("c.csv", text.replace("\t", ",")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,caption\na.jpg,A dog, running", "line 2: there are 3 cells for 2 columns"),
        ("image,caption,,\na.jpg,A dog, running,", "line 2: there are 3 cells"),
        ('image,caption\na.jpg,"A\ndog"\nb.jpg,', "line 4: b.jpg has no captions"),
        ("image,caption\n,A dog", 'line 2: "image" is empty'),
        ("image\na.jpg", 'no caption column among "image"'),
        ("image,caption\n", "holds no captions"),
        ("image,caption,text\na.jpg,x,y", 'any of "caption", "text"; .* --caption-column'),
        ("image,text,description\na.jpg,STOP,a sign", 'any of "text", "description"'),
        ("image;sentences\na.jpg;[{'raw': 'a dog'}]", 'line 2: "sentences" holds records'),
        ("image,label\na.jpg,dog", 'no caption column among "image", "label"'),
        ("id,caption\n1,A dog", "line 1: found no image column .* --image-column"),
        ("image,image,caption\na,b,c", "the image could be in any of"),
        ("bild;satz\na.jpg;Ein Hund", '"bild", "satz"; name it with --image-column'),
        ("a.jpg,train\nb.jpg,test", "a header such as image,caption"),
        ("image_id,caption\n1.23E+11,A dog", "line 2: a spreadsheet has rounded the id"),
        ("image,caption,split\na,x,train\na,y,dev", r"line 3: .* split, train and not val \(c.csv"),
        ("image,caption,split\na,x,1", '"split" must be train, val or test'),
        ("image;caption\na;['\\x']", "line 2: cannot read the list"),
    ],
)
def test_a_table_that_is_not_plain_is_refused(text, message):
    with pytest.raises(RlcapError, match=message):
        read(save("c.csv", text))


@pytest.mark.parametrize("name", ["c.txt", "c.jsonl", "c.parquet"])
def test_flags_name_the_columns(name):
    record = {"Bild": "a.jpg", "satz1": "Ein Hund", "satz2": "Hund", "teil": "Dev", "text": "x"}
    text = f"Titel\n{';'.join(record)}\n{';'.join(record.values())}"
    save(name, text if name == "c.txt" else [record])
    flags = {"image_column": "bild", "caption_column": "satz", "split_column": "teil"}
    expected = Example("a.jpg", "a.jpg", ["Ein Hund", "Hund"], "val", {"text": "x"})
    assert read(name, **flags) == [expected]
    with pytest.raises(RlcapError, match="no split column among"):
        read(name, **flags | {"split_column": "fold"})


def test_a_flag_keeps_the_graphs_of_json_lines():
    graph = {"objects": [{"box": [0, 0, 1, 1]}]}
    save("c.jsonl", [{"image": "a", "captions": ["x"], "graphs": [graph], "fold": "test"}])
    [one] = read("c.jsonl", split_column="fold")
    assert (one.split, one.columns, len(one.graphs[0].objects)) == ("test", {}, 1)


def test_columns_of_the_image_travel_and_those_of_a_row_are_left_out(caplog):
    header = "Unnamed: 0,image,caption,Photo Source,writer\n"
    save("1.csv", header + "0,a.jpg,x,web,Al\n1,b.jpg,y,null,Al")
    save("2.csv", header + "2,a.jpg,z,web,Bo")
    columns = [one.columns for one in read("1.csv", "2.csv")]
    assert columns == [{"photo_source": "web"}, {"photo_source": "null"}]
    assert "differ between rows of one image: writer." in caplog.text


def test_ids_are_the_same_as_numbers_and_as_text():
    save("c.csv", "image_id,caption\n123,x\n123.0,y\n007,z")
    save("c.jsonl", [{"image_id": i, "caption": "x"} for i in (123.0, "123", "007")])
    for name in ("c.csv", "c.jsonl"):
        assert [(one.image, one.image_id) for one in read(name)] == [("123", 123), ("007", "007")]
    annotations = [{"image_id": i, "caption": "x"} for i in (1, "1", 1.0)]
    coco = {"images": [{"id": 1.0, "file_name": "a.jpg"}], "annotations": annotations}
    assert read(save("coco.json", [coco])) == [Example("a.jpg", 1, ["x"] * 3)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_another_encoding_must_be_named(encoding):
    save("c.csv", "image,caption\na.jpg,un cafe" + "\xe9" * (encoding != "utf-16-be"), encoding)
    with pytest.raises(RlcapError, match=r"c.csv is not UTF-8 text \(.+\).* --encoding"):
        read("c.csv")
    assert captions("c.csv", encoding=encoding)["a.jpg"][0].startswith("un cafe")
    with pytest.raises(RlcapError, match="--encoding klingon is unknown"):
        read("c.csv", encoding="klingon")


def test_hugging_face_folders():
    for split in ("train", "validation"):
        save(f"set/{split}/metadata.jsonl", [{"file_name": f"{split[0]}.jpg", "text": "x"}])
    assert Sources("set", Reading()).photographs() is None
    save("set/train/t.jpg")
    assert [(one.image, one.image_id, one.split) for one in read("set")] == [
        ("train/t.jpg", "t.jpg", "train"),
        ("validation/v.jpg", "v.jpg", "val"),
    ]
    assert Sources("set", Reading()).photographs() == Path("set").resolve()
    assert Sources("set/train/metadata.jsonl", Reading()).photographs().name == "train"
    save("set/test/metadata.csv", "file_name,caption\nt.jpg,Another photograph of that name")
    assert [one.image_id for one in read("set")][:2] == ["test/t.jpg", "train/t.jpg"]
    save("set/test/metadata.csv", "file_name,caption\n../train/t.jpg,The same photograph")
    with pytest.raises(RlcapError, match=r"train/t.jpg came earlier with other split"):
        read("set")
    save("set/test/metadata.jsonl")
    with pytest.raises(RlcapError, match=r"has metadata.csv and metadata.jsonl"):
        read("set")


def test_a_text_file_beside_each_photograph(caplog):
    for name in ("a.jpg", "deep/b (1).PNG", "train.jpg", "bare.jpg", ".hidden/c.jpg"):
        save(f"set/{name}")
    save("set/a.txt", "\ufeffA dog\r\n\r\nA hound\r\n")
    save("set/deep/b (1).PNG.txt", "A cat")
    save("set/train.txt", "A train")
    save("set/.hidden/c.txt", "x")
    expected = {"a.jpg": ["A dog", "A hound"], "deep/b (1).PNG": ["A cat"]}
    assert captions("set") == expected | {"train.jpg": ["A train"]}
    assert "lack their photograph or text: bare.jpg." in caplog.text
    save("set/val.txt", "a.jpg")
    assert splits("set") == {"a.jpg": "val"}


@pytest.mark.parametrize(("other", "expected"), [("val", ["train", "val"]), ("wagon", [None] * 2)])
def test_subfolders_are_splits_unless_they_are_classes(other, expected):
    for name in ("train/a.jpg", "train/a.txt", f"{other}/a.jpg", f"{other}/a.txt"):
        save(f"set/{name}", "x")
    assert [one.split for one in read("set")] == expected


def test_a_folder_with_no_captions_is_refused():
    save("set/a.jpg")
    save("set/readme.txt")
    with pytest.raises(RlcapError, match="set is a folder with no metadata"):
        read("set")
    assert not Sources("set", Reading()).is_asg2cap
    save("set/regionfiles/1.json")
    assert Sources("set", Reading()).is_asg2cap


def held(path, content, caption="x"):
    return {"image": {"bytes": content, "path": path}, "text": caption}


def unpacked(*given, **reading):
    sources = Sources(given, Reading(**reading))
    assert sources.unpack_photographs(Path("out/photos"))
    return {one.image: Path("out/photos", one.image).read_bytes() for one in sources.examples()}


def test_parquet_shards_with_their_photographs():
    save("set/data/train-00000-of-00002.parquet", [held("a.jpg", b"A", ["x", "y"])])
    save("set/data/train-00001-of-00002.parquet", [held("a.jpg", b"A"), held(None, b"B")])
    save("set/data/test-00000-of-00001.parquet", [held("c.jpg", b"C")])
    assert [(one.image, len(one.captions), one.split) for one in read("set")] == [
        ("c.jpg", 1, "test"),
        ("a.jpg", 3, "train"),
        ("train-00001-of-00002-2", 1, "train"),
    ]
    assert list(unpacked("set").values()) == [b"C", b"A", b"B"]


def test_photographs_of_one_name_are_never_confused():
    save("train.parquet", [held("0.jpg", b"A")])
    save("test.parquet", [held("0.jpg", b"B")])
    assert unpacked("train.parquet", "test.parquet") == {"train/0.jpg": b"A", "test/0.jpg": b"B"}
    save("c.parquet", [held("0.jpg", b"A"), held("0.jpg", b"B")])
    with pytest.raises(RlcapError, match=r"row 2: another photograph .* image.bytes"):
        unpacked("c.parquet")
    assert unpacked("c.parquet", image_column="image.bytes") == {"c-1": b"A", "c-2": b"B"}


def test_unpacked_photographs_stay_in_their_folder(tmp_path):
    names = ["../a.jpg", f"{tmp_path}/b.jpg", "..\\c.jpg", "..", "d\0.jpg", "e" * 300]
    save("c.parquet", [held(name, name.encode()) for name in names])
    assert list(unpacked("c.parquet").values()) == [name.encode() for name in names]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.parquet", "out"]
    assert [path.name for path in Path("out").iterdir()] == ["photos"]


def test_captions_are_read_without_the_photographs():
    save("c.parquet", [held("a.jpg", bytes(range(256)))])
    chunk = pq.read_metadata("c.parquet").row_group(0).column(0)
    with Path("c.parquet").open("r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    assert captions("c.parquet") == {"a.jpg": ["x"]}
    with pytest.raises(RlcapError, match=r"cannot read c.parquet as Parquet"):
        unpacked("c.parquet")


def test_parquet_with_paths_and_other_columns():
    extra = {"day": date(2020, 1, 2), "tags": [1, 2], "mask": b"x", "__index_level_0__": 0}
    for image in ("x/a.jpg", {"bytes": None, "path": "x/a.jpg"}):
        save("c.parquet", [{"image": image, "caption": "x", **extra}])
        [one] = read("c.parquet")
        assert (one.image, one.columns) == ("x/a.jpg", {"day": "2020-01-02", "tags": [1, 2]})
        assert not Sources("c.parquet", Reading()).unpack_photographs(Path("out"))


def test_reading_text_loads_neither_pyarrow_nor_torch():
    program = (
        "import sys; from rlcap.data.sources import *; Sources('c.csv', Reading()).examples();"
        "print({'pyarrow', 'torch'} & set(sys.modules))"
    )
    table("c.csv", "a.jpg")
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(
    "names",
    [
        ("captions_train2014.csv", "devCaptions.csv", "TEST.csv"),
        ("test/train/c.csv", "test/validation/0/c.csv", "test/test/c.csv"),
    ],
)
def test_several_files_are_splits_by_name(names):
    files = [table(name, image) for name, image in zip(names, "abc", strict=True)]
    assert splits(*files) == {"a": "train", "b": "val", "c": "test"}
    assert read(files[2])[0].split is None


def test_a_split_that_no_name_gives_must_be_stated():
    table("train.csv", "a")
    for name in ("contest.csv", "test-dev.csv"):
        table(name, "b")
        with pytest.raises(RlcapError, match=f"the name of {name} does not say .* train={name}"):
            splits("train.csv", name)
        assert splits("train.csv", f"dev={name}") == {"a": "train", "b": "val"}
    save("val.csv", "image,caption,split\nb,x,test")
    assert splits("train.csv", "val.csv") == {"a": "train", "b": "test"}
    with pytest.raises(RlcapError, match="line 2: the record's split is test"):
        read("train.csv", "val=val.csv")
    assert captions(table("val=2.csv", "c")) == {"c": ["a thing"]}


def test_files_with_no_splits_are_drawn_as_one():
    drawn = splits(table("1.csv", *"abc"), table("2.csv", *"de"))
    assert drawn == splits(table("all.csv", *"abcde"))
    assert set(drawn.values()) == {"train", "val", "test"}


def test_mistakes_across_files_name_both():
    table("train.csv", "a", "b")
    with pytest.raises(RlcapError, match=r"val.csv, line 2: b came .* \(train.csv, line 3\)"):
        read("train.csv", table("val.csv", "b"))
    with pytest.raises(RlcapError, match=r"train.csv is given twice"):
        read("train.csv", "./train.csv")
    with pytest.raises(RlcapError, match=r"test.csv holds no captions"):
        read("train.csv", table("test.csv"))


def test_questions_without_ids_are_numbered_across_files():
    files = [save(f"{n}.jsonl", [{"image": n, "question": "?", "answers": "x"}]) for n in "ab"]
    assert [one.questions[0].id for one in read(*files)] == [0, 1]


EXAMPLES = [Example("x/café.jpg", 123, ["x"]), Example("b.jpg", "007", ["x"])]


@pytest.mark.parametrize(
    "text",
    [
        '[{"image_id": 123.0, "caption": "NA", "text": "x"}, {"image": "b.jpg", "caption": ""}]',
        '{"ImageId": "123", "Caption": " NA\xa0"}\n{"ImageId": "007", "Caption": ""}',
        "Run 3\nImage ID;Prediction\n123.0;NA\n007;",
        normalize("NFD", "file_name\ttext\nphotos\\café.jpg\tNA\nb.jpg"),
    ],
)
def test_results_in_any_form(text):
    results = Results(Path(save("results", text, "utf-16")), "utf-16")
    assert read_results(results, EXAMPLES) == {0: "NA", 1: ""}
    assert not holds_answers(results)


def test_results_with_two_caption_columns_are_refused():
    with pytest.raises(RlcapError, match='could be in any of "caption", "prediction"'):
        read_results(Results(Path(save("r.csv", "image_id,caption,prediction\n123,x,y"))), EXAMPLES)


def test_answers_as_csv():
    path = Path(save("r.csv", "Question ID,Answer\n5.0,007"))
    assert holds_answers(results := Results(path))
    assert read_answers(results, [Question(5, "Who?", ["Bond"])]) == {0: "007"}


@pytest.mark.parametrize("name", ["c.jsonl", "c.csv", "c.parquet"])
def test_limits_on_captions(name):
    def write(texts):
        if name == "c.csv":
            return save(name, "image,caption\n" + "\n".join(f"a,{text}" for text in texts))
        return save(name, [{"image": "a", "captions": texts}])

    most = ["x" * CAPTION_CHARACTERS, *"x" * (CAPTIONS_AN_IMAGE - 1)]
    assert captions(write(most)) == {"a": most}
    with pytest.raises(RlcapError, match=rf"{name}, \w+ \d+: a has more captions than the limit"):
        read(write([*most, "x"]))
    for length in (CAPTION_CHARACTERS + 1, 2_000_000):
        with pytest.raises(RlcapError, match=rf"{name}, \w+ \d+: .* limit is 10,000"):
            read(write(["x" * length]))


def nested(depth, start='"captions": "[[[{\\""'):
    return f'{{"image": "a", {start}, "deep": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'


@pytest.mark.parametrize("depth", [NESTING + 1, 900, 1_000_000])
def test_deep_json_is_refused_where_it_passes_the_limit(depth):
    column = nested(depth).rindex(": [") + 2 + NESTING
    with pytest.raises(RlcapError, match=f"line 2, column {column}: .* limit of {NESTING}"):
        read(save("c.jsonl", f"{nested(2)}\n{nested(depth)}"))


def test_the_deepest_columns_survive_a_data_set():
    save("c.jsonl", nested(NESTING, '"question": "?", "answers": "x"'))
    [one] = rlcap.prepare("c.jsonl", "data", encoder="none").examples
    assert deepcopy(one.questions[0].columns) == {"deep": json.loads(nested(NESTING))["deep"]}


def test_deep_parquet_is_refused():
    deep = {"a": 1}
    for _ in range(NESTING):
        deep = {"a": deep}
    with pytest.raises(RlcapError, match=f"c.parquet.* limit of {NESTING}"):
        read(save("c.parquet", [{"image": "a", "caption": "x", "deep": deep}]))


def test_json_that_python_cannot_keep():
    start = '{"image": "a", "captions": "\\ud83d\\ude00 \\\\ud83d", "n": '
    assert captions(save("c.json", start + "1}")) == {"a": ["😀 \\ud83d"]}
    for value, message in {'"\\ud83d"': "half of a character", "9" * 5000: "many digits"}.items():
        with pytest.raises(RlcapError, match=rf"line 1, column 5[78]: .*{message}"):
            read(save("c.json", start + value + "}"))


@needs_shared
def test_real_files_of_a_split_each():
    examples = read(*sorted((SHARED / "coco/mini/annotations").glob("captions_*.json")))
    assert [one.split for one in examples] == ["train"] * 80 + ["val"] * 79
    examples = read(SHARED / "factual/test.csv")
    assert sum(len(one.captions) for one in examples) == 1508


@pytest.mark.parametrize("name", ["c.json", "c.txt"])
@pytest.mark.parametrize(
    "around", ["```json\n{}\n```", "//mine\n{}", "/* a\nb */ {}", "# a\n{}", "{} // a"]
)
def test_comments_and_fences_around_json_are_named(name, around):
    save(name, around.format(json.dumps(CAPTIONS)))
    with pytest.raises(RlcapError, match=r"line 1.*remove its comments and Markdown fences"):
        read(name)


@pytest.mark.parametrize(
    ("encoding", "caption"),
    [("cp1252", "un café"), ("gbk", "一只狗"), ("utf-16-le", "a dog"), ("iso2022_jp", "犬が走る")],
)
def test_results_in_utf_8_go_with_references_in_another_encoding(encoding, caption):
    save("c.csv", f"image,caption\r\na.jpg,{caption}\r\n", encoding)
    save("r.json", json.dumps([{"image_id": "a.jpg", "caption": caption}], ensure_ascii=False))
    report = rlcap.score("r.json", "c.csv", metrics="rouge", encoding=encoding)
    assert json.loads(report.to_json())["ROUGE_L"] == pytest.approx(1)


def test_a_result_is_matched_by_the_longest_ending_of_its_path():
    examples = read(table("c.csv", "train/0.jpg", "test/0.jpg"))
    save("r.jsonl", [{"image": "data/photographs/test/0.jpg", "caption": "x"}])
    assert read_results(Results(Path("r.jsonl")), examples) == {1: "x"}


def test_a_row_that_could_be_a_title_is_refused():
    assert list(captions(save("c.txt", "Mine\nb.jpg,a cat"))) == ["b.jpg"]
    with pytest.raises(RlcapError, match=r"line 2: 'sunset,a sky' could be a title or a row"):
        read(save("c.txt", "Mine\nsunset,a sky\nb.jpg,a cat"))


def test_one_name_in_two_folders_is_not_merged():
    rows = "folder,image,caption\ncats,1.jpg,a cat\ndogs,1.jpg,a dog"
    with pytest.raises(RlcapError, match=r"line 3: 1\.jpg came earlier with other folder"):
        read(save("c.csv", rows))


def test_splits_under_other_names_are_used():
    def splits_of(name):
        sources = Sources(name, Reading())
        return [one.split for one in sources.split(sources.examples(), seed=0)]

    given = ["test", "train", "val", "train"]
    records = [{"image": f"{n}.jpg", "captions": "a", "subset": s} for n, s in enumerate(given)]
    assert splits_of(save("c.jsonl", records)) == given
    images = [{"id": n, "split": split} for n, split in enumerate(given)]
    coco = {"images": images, "annotations": [{"image_id": n, "caption": "a"} for n in range(4)]}
    assert splits_of(save("coco.json", [coco])) == given
    assert splits_of(save("c.jsonl", [one | {"subset": "test"} for one in records])) == ["test"] * 4
    with pytest.raises(RlcapError, match="subset, fold all hold names of splits"):
        splits_of(save("c.jsonl", [one | {"fold": one["subset"]} for one in records]))
    save("train.txt", "0\n1\n2"), save("val.txt", "3")
    assert splits_of("coco.json") == ["train", "train", "train", "val"]


@pytest.mark.parametrize(("photographs", "seed"), [(50, 0), (6, 0), (6, 1), (6, 2), (6, 3)])
def test_a_draw_never_parts_the_copies_of_a_photograph(photographs, seed):
    def png(shade):
        Image.new("L", (4, 4), shade).save(stream := io.BytesIO(), "png")
        return stream.getvalue()

    rows = [
        {"image": {"bytes": png(n // 3), "path": None}, "caption": f"{n // 3}"}
        for n in range(3 * photographs)
    ]
    data = rlcap.prepare(save("c.parquet", rows), "data", encoder="none", seed=seed)
    assert len({(one.captions[0], one.split) for one in data.examples}) == photographs
    assert {one.split for one in data.examples} == {"train", "val", "test"}


@pytest.mark.parametrize(
    "text", ["image,caption\n{},x\n", "{}#0\tx\n", '{{"image": "{}", "captions": ["x"]}}\n']
)
def test_joined_files_with_byte_order_marks(text):
    names = "a.jpg", "take #2 of b.jpg"
    save("c.txt", "".join(f"\ufeff{text.format(name)}" for name in names))
    assert captions("c.txt") == {name: ["x"] for name in names}


def test_a_repeated_key_loses_no_caption():
    assert captions(save("c.json", '{"a.jpg": "x", "a.jpg": ["y"]}')) == {"a.jpg": ["x", "y"]}
