"""Captions in languages other than English."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import SHARED, curve, needs_shared, write_lines
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rlcap
from rlcap.evaluation.diagnostics import diagnose
from rlcap.text.language import is_english
from rlcap.text.tables import format_table
from rlcap.text.tokenizer import detokenize, tokenize
from rlcap.vision.drawing import caption_panel

# All of these captions are model-written.
OTHERS = {
    "Arabic": ["كلب يركض في الحديقة", "قطة على الأريكة"],
    "Chinese": ["一只狗在草地上跑。", "穿T恤的2个人"],
    "Czech": ["Muž jede na kole.", "Pes běží po trávě."],
    "French": ["Un chien court dans l'herbe.", "Le chat dort sur le canapé."],
    "German": ["Ein Hund rennt.", "Die Katze schläft auf dem Sofa."],
    "Hindi": ["एक कुत्ता घास पर दौड़ रहा है।", "सोफ़े पर बिल्ली"],
    "Japanese": ["犬が公園を走っている。", "ソファーの上の猫"],
    "Korean": ["개가 공원에서 뛴다.", "소파 위의 고양이"],
    "Russian": ["Собака бежит по траве.", "Кошка на диване"],
    "Spanish": ["Un perro corre.", "El gato duerme en la cama."],
    "Turkish": ["Bir köpek koşuyor.", "Koltuğun üzerinde uyuyan kedi"],
}
ENGLISH = [
    ["red car", "sky", "man wearing hat"],
    ["Chanel No 5 Eau de Parfum 50ml", "L'Oréal Crème Riche", "Müller Light Yogurt"],
    ["crème brûlée", "café au lait"],
    ["Los Angeles at night", "São Paulo skyline", "UN flag"],
    ["a sign with 欢迎光临 on it"],
    ["Passer domesticus", "Turdus merula"],
    ["SKU 1234-XL", "42", ""],
    [],
]
CHINESE_WORDS = {
    **{"red": "红色", "green": "绿色", "blue": "蓝色", "yellow": "黄色", "purple": "紫色"},
    **{"black": "黑色", "circle": "圆形", "square": "正方形", "triangle": "三角形"},
    "diamond": "菱形",
}


def in_chinese(caption):
    words = "".join(CHINESE_WORDS.get(word, "") for word in tokenize(caption))
    return f"图中有２个图形：一个{words.replace('形', '形和一个', 1)}。"


@pytest.mark.parametrize(
    ("caption", "words", "written"),
    [
        ("3只狗穿T恤。", "3 只 狗 穿 t 恤", "3只狗穿t恤"),
        ("高１．５米的Ｔ台（左）", "高 1.5 米 的 t 台 左", "高1.5米的t台左"),
        ("人々のｶﾞﾗｽ、ｺｰﾋｰ", "人 々 の ガ ラ ス コ ー ヒ ー", "人々のガラスコーヒー"),
        ("New York的夜景", "new york 的 夜 景", "new york的夜景"),
        ("A sign that says 福 on it", "a sign that says 福 on it", None),
        ("강아지 두 마리.", "강아지 두 마리", None),
        ("เด็ก เล่น ฟุตบอล", "เด็ก เล่น ฟุตบอล", None),
        ("Хлопчик б'є м'яч", "хлопчик б'є м'яч", None),
        ("Straße, E\u0301TE\u0301", "straße été", None),
        ("بچه\u200cها، كَلْب", "بچه\u200cها كَلْب", None),
        ("कुत्ता दौड़ रहा है।", "कुत्ता दौड़ रहा है", None),
    ],
)
def test_words_and_their_written_form(caption, words, written):
    assert tokenize(caption) == words.split()
    assert detokenize(words.split()) == (written or words)
    assert tokenize(written or words) == words.split()


@pytest.mark.parametrize("captions", OTHERS.values(), ids=OTHERS)
def test_other_languages_are_told_from_english(captions):
    assert not is_english([captions])
    assert "bad_endings" not in diagnose(["a"], references=[captions])


@pytest.mark.parametrize("captions", ENGLISH)
def test_terse_english_is_english(captions):
    assert is_english([captions])


@given(st.lists(st.text(), max_size=3))
def test_a_minority_of_anything_leaves_data_english(others):
    assert is_english([[caption] for caption in ["dog", "cat", "sky", *others]])


@needs_shared
def test_each_image_of_visual_genome_is_english():
    images = json.loads((SHARED / "visual_genome/region_graphs.json").read_text())
    assert all(is_english([[region["phrase"] for region in one["regions"]]]) for one in images)


def write_task(references, results):
    numbered = [{"image": f"{n}", "captions": [text]} for n, text in enumerate(references)]
    write_lines(Path("references.jsonl"), numbered)
    write_lines(Path("out.jsonl"), [{"image_id": n, "caption": c} for n, c in enumerate(results)])
    return "score", "out.jsonl", "references.jsonl"


@pytest.mark.parametrize("language", ["Arabic", "Chinese", "French", "German", "Hindi", "Russian"])
def test_english_only_metrics_are_left_out_or_refused(language, cli, refused):
    command = write_task(OTHERS[language], OTHERS[language])
    code, out, err = cli(*command, "--json")
    scores = json.loads(out)
    assert (code, scores["ROUGE_L"], err.count("only English")) == (0, pytest.approx(1), 1)
    assert not {"METEOR", "SPICE_fast", "bad_endings"} & {*scores, *scores["diagnostics"]}
    Path("labels.json").write_text('{"0": ["dog"], "1": []}')
    for asked in ("--metrics=spice", "--metrics=meteor", "--official", "--objects=labels.json"):
        assert "knows only English" in refused(*command, asked)


def test_the_references_decide_and_not_the_results(cli):
    command = write_task(["a dog", "a cat"], OTHERS["Chinese"])
    scores = json.loads(cli(*command, "--json", "--metrics", "spice")[1])
    assert (scores["SPICE_fast"], scores["diagnostics"]["bad_endings"]) == (0, 0)


def test_chinese_goes_through_prepare_scst_and_caption(scenes, scene_files, cli, refused):
    graph = {"objects": [{"box": [0, 0, 50, 50]}]}
    records = [
        {
            "image": example.image,
            "captions": list(map(in_chinese, example.captions)),
            "graphs": [graph, graph, None, None, None],
            "split": example.split,
        }
        for example in scenes.examples
    ]
    images = scene_files / "images"
    rlcap.prepare(write_lines(Path("zh.jsonl"), records), "data", images=images, encoder="pixels")
    outcome = rlcap.train(
        "data",
        out="run",
        policy_settings={"width": 48},
        warm_start=rlcap.CrossEntropy(steps=120, batch_size=16, learning_rate=1e-2),
        trainer=rlcap.SCST(steps=40, batch_size=32, learning_rate=5e-3),
        validate_every=200,
    )
    assert outcome.last["reward"] > outcome.before["reward"] + 0.1
    assert curve("run", "val/CIDEr")[-1][1] > curve("run", "val/CIDEr")[0][1]
    assert "bad_endings" not in outcome.last

    line = cli("caption", "run", images / records[0]["image"])[1]
    assert line.split("\t")[1].startswith("图中有2个图形一个")
    scores = json.loads(cli("evaluate", "run", "--per-graph", "--json", "--output", "out.json")[1])
    assert {"CIDEr", "Div_1"} <= scores.keys()
    assert not {"SPICE_fast", "graph_coverage", "G_object"} & scores.keys()
    captions = [result["caption"] for result in json.loads(Path("out.json").read_text())]
    assert all(caption.startswith("图") and " " not in caption for caption in captions)
    for reward in ("spice", "graph"):
        message = refused("train", "init=run", f"reward={reward}", f"out={reward}")
        assert "knows only English" in message


def test_an_output_that_lacks_the_letters_spells_them_out(cli):
    command = write_task(OTHERS["Russian"], OTHERS["Russian"])
    corpus = write_lines(Path("狗é.jsonl"), [{"image": n, "captions": "a"} for n in "ab"])
    done = subprocess.run(
        [sys.executable, "-m", "rlcap", *command, "--corpus", corpus],
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "latin-1"},
    )
    assert done.returncode == 0
    assert r"df:\u72d7é.jsonl" in done.stdout.decode("latin-1")


def test_tables_align_wide_letters():
    assert format_table([["狗狗", "1"], ["e\u0301", "2"]]) == "狗狗  1\ne\u0301     2"


@pytest.mark.parametrize("pair", [("собака", "кошкаа"), ("ěřžů", "ığşő"), ("كلب", "قطة")])
def test_pictures_draw_letters_and_not_boxes(pair):
    first, second = (caption_panel(Image.new("RGB", (8, 8)), text).tobytes() for text in pair)
    assert first != second


def test_graphs_are_not_predicted_for_another_language(refused):
    Image.new("RGB", (8, 8)).save("a.png")
    write_lines(Path("c.jsonl"), [{"image": "a.png", "captions": OTHERS["German"]}])
    command = "prepare c.jsonl --images . --encoder none --detector mine.py:find --out data"
    assert "--detector knows only English" in refused(*command.split())
