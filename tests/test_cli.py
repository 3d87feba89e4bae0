"""`train`, `evaluate` and `caption` as users type them."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

import rlcap
from rlcap.training.run import Run

ROOT = Path(__file__).resolve().parents[1]
QUICK = "policy.width=16", "warm_start.steps=3", "trainer.steps=2"


def test_train_with_no_data_runs_on_the_scenes(cli):
    code, out, _ = cli("train", *QUICK)
    (run,) = Path("runs").iterdir()
    assert code == 0
    assert re.search(r"validation +before +best.*\n(.*\n)*CIDEr", out)
    assert [path.name for path in Path().iterdir()] == ["runs"]
    assert Run(run).config["trainer"]["steps"] == 2
    assert Run(run / "warm_start").config["trainer"]["steps"] == 3
    assert cli("train", f"resume={run}")[:2] == (0, out)


def test_paths_may_hold_anything(cli, data):
    odd = "my data [é], (1)'s=x"
    shutil.copytree(data, odd)
    assert cli("train", f"data={odd}", "out=2024", *QUICK)[0] == 0
    assert cli("train", "init=2024", f"out={odd}/run", "trainer.steps=1")[0] == 0
    assert Run(f"{odd}/run").policy_settings["width"] == 16


def test_multirun_and_config_dir(cli, refused, warm):
    Path("conf/trainer").mkdir(parents=True)
    Path("conf/trainer/mine.yaml").write_text("defaults: [scst, _self_]\nsteps: 2\nsamples: 3")
    sweep = "--multirun", "--config-dir", "conf", f"init={warm.run}", "trainer=mine", "seed=1,2"
    assert cli("train", *sweep, "out=sweep")[0] == 0
    configs = [Run(f"sweep/{job}").config for job in (0, 1)]
    assert [(c["seed"], c["trainer"]["samples"]) for c in configs] == [(1, 3), (2, 3)]
    assert "already exists" in refused("train", *sweep, "out=sweep")
    Path("conf/trainer/scst.yaml").write_text("steps: 1")
    assert "rename it" in refused("train", *sweep)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trainer.stepz=3", "trainer.stepz"),
        ("+trainer.stepz=3", "trainer.stepz is not a setting"),
        ("+stepz=3", "stepz is not a setting"),
        ("trainer=scts", "scst"),
        ("trainer.steps=many", "trainer.steps must be a whole number"),
        ("warm_start.batch_size=0", "warm_start.batch_size"),
        ("trainer.samples=1", "samples=1"),
        ("policy.width=-1", "policy.width"),
        ("policy.tie_embeddings=no", "true or false"),
        ("resume=", "is empty"),
        ("device=abacus", "abacus"),
        ("precision=fp8", "fp8"),
        ("validate_every=0", "validate_every"),
        ("seed=1,2", "multirun"),
        ("data=nowhere", "nowhere does not exist"),
        ("resume=nowhere seed=1", "seed cannot change"),
        ("+reward.mine.fn=nowhere.py:f", "'mine'"),
        ("~reward.cider", "a reward is"),
    ],
)
def test_a_bad_option_gets_one_message_and_writes_nothing(refused, arguments, message):
    (line,) = refused("train", *arguments.split()).splitlines()
    assert message in line
    assert not list(Path().iterdir())


def test_an_existing_run_is_never_overwritten(refused, warm):
    before = {path: path.read_bytes() for path in warm.run.rglob("*") if path.is_file()}
    assert "already exists" in refused("train", f"out={warm.run}", *QUICK)
    assert "does not fit" in refused("train", f"init={warm.run}", "policy.width=512")
    assert before == {path: path.read_bytes() for path in warm.run.rglob("*") if path.is_file()}


def test_evaluate_agrees_with_validation_and_with_score(cli, refused, warm, scene_files):
    options = "--metrics", "cider,bleu,rouge,spice", "--json"
    code, out, _ = cli("evaluate", warm.run, "--split", "val", "--output", "results.json", *options)
    evaluated = json.loads(out)
    assert code == 0
    assert evaluated["CIDEr"] == pytest.approx(warm.best["CIDEr"])
    assert evaluated["diagnostics"]["copied"] == warm.best["copied"]
    scored = json.loads(cli("score", "results.json", scene_files / "captions.jsonl", *options)[1])
    assert all(scored[name] == evaluated[name] for name in evaluated["signatures"])
    assert "already exists" in refused("evaluate", warm.run, "--output", "results.json")
    assert "beam" in refused("evaluate", warm.run, "--beam", 0, *options)


@pytest.mark.parametrize("beam", [1, 3])
def test_caption_gives_what_evaluate_does(cli, refused, warm, scene_files, beam):
    report = rlcap.evaluate(warm.run, metrics="bleu", beam=beam)
    Path("photos").mkdir()
    for name in report.image_ids[:5]:
        shutil.copy(scene_files / "images" / name, "photos")
    results = json.loads(cli("caption", warm.run, "photos", "--beam", beam, "--json")[1])
    assert [result["caption"] for result in results] == report.captions[:5]
    assert Path(results[0]["image"]) == Path("photos", report.image_ids[0])
    assert "does not exist" in refused("caption", warm.run, "no.jpg")


def test_the_reward_in_the_docs_puts_its_word_in_most_captions(cli, warm):
    page = (ROOT / "docs" / "rewards.md").read_text(encoding="utf-8")
    source = re.search(r"```python\n(# my_rewards\.py.*?)```", page, re.S)[1]
    command = re.search(r"^rlcap (train init=.*my_rewards.*?[^\\])$", page, re.M | re.S)[1]
    Path("my_rewards.py").write_text(source)
    arguments = shlex.split(command.replace("\\\n", " ").splitlines()[0])
    changes = f"init={warm.run}", "+reward.mentions.word=drawing", "trainer.learning_rate=2e-3"
    kept = [a for a in arguments if a.split("=")[0] not in {c.split("=")[0] for c in changes}]
    assert cli(*kept, *changes)[0] == 0

    def share(run):
        captions = rlcap.evaluate(run, metrics="bleu").captions
        return sum("drawing" in caption for caption in captions) / len(captions)

    run = Path("RUN2")
    assert share(warm.run) < 0.5 < 0.9 < share(run)
    assert (run / "reward_sources" / "mentions.py").read_text() == source


@pytest.mark.parametrize(
    "reference",
    ["style.py:near_length", "column.py:names_colors", "similarity.py:SentenceSimilarity"],
)
def test_the_example_rewards_teach(cli, warm, reference):
    if reference.startswith("similarity"):
        try:
            wanted = ["*.json", "*.txt", "model.safetensors"]
            snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=wanted)
        except OSError:
            pytest.skip("needs to download a sentence model")
    term = f"+reward.mine.fn={ROOT / 'examples' / reference}"
    short = "trainer.steps=40", "trainer.batch_size=8", "trainer.learning_rate=2e-3"
    assert cli("train", f"init={warm.run}", "~reward.cider", term, "out=run", *short)[0] == 0
    outcome = rlcap.resume("run")
    assert outcome.last["reward/mine"] > outcome.before["reward/mine"]


def test_heavy_libraries_load_only_when_needed(warm, tmp_path):
    program = f"""
import sys, rlcap.cli, rlcap.commands.score
assert "torch" not in sys.modules
rlcap.train(init={str(warm.run)!r}, trainer=rlcap.SCST(steps=1), out="run")
assert not {{"ray", "transformers", "pycocoevalcap", "hydra"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0


def test_the_wheel_holds_everything_under_one_name(tmp_path):
    unwanted = shutil.ignore_patterns(
        ".*", "build", "runs", "multirun", "*.egg-info", "__pycache__"
    )
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=unwanted)
    expected = {path.relative_to(source).as_posix() for path in source.glob("rlcap/*/**/*.*")}
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, source], check=True, capture_output=True)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    assert {"rlcap/envs/single.py", "rlcap/configs/reward/cider.yaml"} <= expected <= names
    assert all(re.match(r"rlcap(-.*\.dist-info)?/", name) for name in names)
