"""The benchmark command, on its trial size. Nothing here depends on how long a case takes."""

import json
import subprocess
import sys
from pathlib import Path

RUN = Path(__file__).resolve().parents[1] / "benchmarks/run.py"


def benchmark(*arguments):
    command = [sys.executable, RUN, "--size", "trial", "--rounds", "1", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_it_prints_one_table_and_saves_the_same_rows(tmp_path):
    saved = tmp_path / "rows.json"
    ended = benchmark("--only", "scst/nic/g*", "reward/bleu", "start/help", "--json", saved)
    assert ended.returncode == 0, ended.stderr
    header, _, *lines = (line[2:-2].split(" | ") for line in ended.stdout.splitlines())
    update, reward, start = rows = [dict(zip(header, line, strict=True)) for line in lines]

    assert [(row["Path"], row["Interface"], row["Baseline"]) for row in rows] == [
        ("`scst/nic/greedy`", "Python API", "a plain loop"),
        ("`reward/bleu`", "Python API", "pycocoevalcap"),
        ("`start/help`", "command line", "floor: Python itself"),
    ]
    assert update["Input"] == "trial: 10 images x 5"
    assert "words" in update["rlcap"]
    assert "words" in update["Its time"]
    assert not reward["Share of matmul speed"]
    assert start["Target"].startswith("0.3 s")

    records = json.loads(saved.read_text())
    assert [f"`{record['path']}`" for record in records] == [row["Path"] for row in rows]
    assert records[0]["ours"]["matrix_share"] > 0
    # A command's peak is its own, and not that of the benchmark, which has imported torch.
    assert 0 < records[2]["theirs"]["peak_bytes"] < records[0]["theirs"]["peak_bytes"] / 4


def test_a_pattern_that_matches_nothing_is_an_error():
    ended = benchmark("--only", "rllib/*")  # That case starts Ray, so it runs only by its name.
    assert ended.returncode == 2
    assert "no path matches rllib/*" in ended.stderr
