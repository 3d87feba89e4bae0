"""Users' text stays text wherever it is shown."""

import shutil
import unicodedata
from pathlib import Path

import pytest
from conftest import write_lines
from hypothesis import given
from hypothesis import strategies as st

from rlcap.text.tables import format_table
from rlcap.text.terminal import printable, printable_message

ACTIVE = "\x1b[2J\a\u202e\x9b\rx\nforged$x^$"
SPELLED = r"\x1b[2J\x07\u202e\x9b\rx\nforged$x^$"


def assert_inert(output):
    assert SPELLED in output
    assert all(line.replace("\t", " ").isprintable() for line in output.split("\n"))


@given(st.text(st.characters() | st.characters(categories=["Cc", "Cs", "Zl", "Zp"])))
def test_any_text_becomes_one_line_with_no_controls(text):
    shown = printable(text)
    assert len(f"<{shown}>".splitlines()) == 1
    assert not {"Cc", "Cs"} & set(map(unicodedata.category, shown))
    assert printable(shown) == shown


@pytest.mark.parametrize("text", ["café\u00a0!", "بچه\u200cها\u200f", "क्\u200dष", "狗\u3000猫"])
def test_writing_is_left_alone(text):
    assert printable(text) == text


def test_a_list_in_a_message_keeps_its_lines_but_none_starts_at_the_margin():
    assert printable_message("two:\n  a\n  b\nforged") == "two:\n    a\n    b\n  forged"


def test_a_table_keeps_its_rows():
    assert format_table([[ACTIVE, "1"]]) == f"{SPELLED}  1"


def test_errors_warnings_and_usage(cli, refused):
    write_lines(Path("c.jsonl"), [{"image": n, "captions": "a"} for n in ("a", f"b{ACTIVE}")])
    write_lines(Path("r.jsonl"), [{"image_id": "a", "caption": "a"}])
    assert_inert(cli("score", "r.jsonl", "c.jsonl", "--metrics", "bleu")[2])
    assert_inert(refused("score", ACTIVE, "c.jsonl"))
    assert_inert(refused("evaluate", "run", ACTIVE))


def test_the_name_of_a_photograph(warm, scene_files, cli):
    shutil.copy(next((scene_files / "images").iterdir()), f"{ACTIVE}.png")
    assert_inert(cli("caption", warm.run, ".")[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("score ~$lock.csv c.jsonl", "put ./ before it"),
        ("score r.json ~$lock.csv", "put ./ before it"),
        ("evaluate run --output same --per-image ./same", "both name same"),
        (f"evaluate run --output {'x' * 300}", "cannot use xxx"),
        ("check nic policy.width=[", "policy.KEY=VALUE"),
    ],
    ids=range(5),
)
def test_odd_arguments_get_one_message(refused, arguments, message):
    Path("c.jsonl").write_text('{"image": "a", "captions": "a"}')
    assert message in refused(*arguments.split())
