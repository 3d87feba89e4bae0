"""The manual's Python examples run as they stand."""

import re
import shutil
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[1] / "docs"


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize(
    ("page", "holds"),
    [
        ("answers.md", lambda names: Path("sign.png").is_file()),
        ("comparing.md", lambda names: Path("compare.png").is_file()),
        ("data.md", lambda names: Path("scene.png").is_file()),
        ("decoding.md", lambda names: len({one["caption"] for one in names["best"]}) == 3),
        ("environment.md", lambda names: names["terminated"] and names["reward"] > 0),
        ("rewards.md", lambda names: "brevity" in Path("RUN3/config.yaml").read_text()),
        ("spice.md", lambda names: names["spice"](names["reference"], names["reference"]) == 1),
        ("training.md", lambda names: names["outcome"].best["CIDEr"] > 1),
    ],
)
def test_python_examples(page, holds, warm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(warm.run, "RUN")
    names = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(block, names)
    assert holds(names)
