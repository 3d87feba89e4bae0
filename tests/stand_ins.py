"""Tiny versions of the files, runs and hub models that the manual's examples name."""

import json
import shutil
import tarfile
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import torch
import transformers as hf
from conftest import write_lines
from test_graph_data import link, region, thing, write_layout
from test_icp_import import WORDS as ICP_WORDS
from test_icp_import import random_checkpoint as icp_checkpoint
from test_import import WORDS as ASG_WORDS
from test_import import random_checkpoint as asg_checkpoint
from test_ready_features import tsv_line
from test_similarity import build as save_two_towers
from tiny_models import save_family

import rlcap
from rlcap.data.scenes import make_scenes
from rlcap.data.signs import make_signs
from rlcap.defaults import DEFAULT_DETECTOR, DEFAULT_ENCODER
from rlcap.training.trainer import Trainer

SCENES, SIGNS = make_scenes(8, 3, 3), make_signs(8, 3, 3)
EXAMPLES = dict(enumerate(SCENES.examples, 1))
CAPTIONS = [(n, caption) for n, example in EXAMPLES.items() for caption in example.captions]
VLM, RESNET = "HuggingFaceTB/SmolVLM-256M-Instruct", "microsoft/resnet-50"
# A folder with a model's name comes before the hub.
MODELS = [DEFAULT_ENCODER, DEFAULT_DETECTOR, VLM, RESNET]


def write_all():
    """Into the working directory."""
    _photographs()
    _caption_files()
    _graph_files()
    _features()
    _models()
    _runs()
    _checkpoints()
    shutil.copytree(Path(__file__).resolve().parents[1] / "examples", "examples")


def _json(name, value):
    Path(name).write_text(json.dumps(value))


def _text(name, lines, encoding="utf-8"):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding=encoding)


def _photographs():
    for folder in ("photos", "train_images"):
        Path(folder).mkdir()
    for n in EXAMPLES:
        SCENES.open_image(n - 1).save(f"photos/{n}.jpg")
    for n in range(3):
        SIGNS.open_image(n).save(f"train_images/{n}.jpg")
    for name in ("photo.jpg", "holiday.jpg"):
        shutil.copy("photos/1.jpg", name)
    SIGNS.open_image(0).save("sign.png")
    for folder in ("coco", "hub_dataset"):
        shutil.copytree("photos", folder)


def _coco(numbers):
    return {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in numbers],
        "annotations": [{"image_id": n, "caption": text} for n, text in CAPTIONS if n in numbers],
    }


def _caption_files():
    graphs = [example.graphs[0] for example in SCENES.per_graph().examples]
    records = [
        {
            "image": f"{n}.jpg",
            "image_id": n,
            "captions": [text, "A dog outside."],
            "split": EXAMPLES[n].split,
            "graphs": [
                {"objects": [one._asdict() for one in graph.objects], "relations": graph.relations},
                None,
            ],
        }
        for (n, text), graph in zip(CAPTIONS, graphs, strict=True)
    ]
    write_lines(Path("with_graphs.jsonl"), records)
    records = [{key: one[key] for key in one if key != "graphs"} for one in records]
    write_lines(Path("captions.jsonl"), records)
    write_lines(Path("other.jsonl"), [one | {"captions": ["New words."] * 2} for one in records])
    rows = [{"file_name": f"{n}.jpg", "text": text} for n, text in CAPTIONS]
    write_lines(Path("hub_dataset/metadata.jsonl"), rows)
    for name in ("captions.json", "captions_val2017.json", "REFERENCES"):
        _json(name, _coco(EXAMPLES))
    for name, part in (("captions_train2014.json", range(1, 9)), ("captions_val2014.json", [9])):
        _json(name, _coco(part))
    for name, part in (("captions.txt", EXAMPLES), ("first.csv", [1, 2]), ("second.csv", [3])):
        _text(name, ["image,caption", *(f'{n}.jpg,"{text}"' for n, text in CAPTIONS if n in part)])
    _text("Flickr8k.token.txt", (f"{n}.jpg#{k % 5}\t{t}" for k, (n, t) in enumerate(CAPTIONS)))
    karpathy = [
        {"filename": f"{n}.jpg", "cocoid": n, "split": one.split}
        | {"sentences": [{"raw": text} for text in one.captions]}
        for n, one in EXAMPLES.items()
    ]
    _json("dataset_coco.json", {"images": karpathy})
    asked = {"question": "What does it say?", "answers": ["stop"] * 10}
    data = [{"image_id": n, "question_id": n, **asked} for n in range(3)]
    _json("TextVQA_0.5.1_train.json", {"data": data})

    for name, place in (("results.json", 0), ("other_results.json", 1)):
        _json(name, [{"image_id": n, "caption": e.captions[place]} for n, e in EXAMPLES.items()])
    _json("instances.json", {n: ["circle", "square"] for n in EXAMPLES})
    german = ["größer Hund läuft", "die Katze schläft"]
    for name, head, gap in (("results.csv", "caption", ","), ("references.tsv", "satz", "\t")):
        lines = [f"image{gap}{head}", *(f"{n}.jpg{gap}{text}" for n, text in enumerate(german))]
        _text(name, lines, "cp1252")


def _graph_files():
    _json("graph.json", {"objects": [{"box": [8, 8, 58, 58], "attributes": 2}]})
    parts = [thing(1, 8, 8, 50, 50, name="circle"), thing(2, 70, 9, 30, 30, name="square")]
    links = [link(1, 2, predicate="beside")]
    regions = [region(1, "a circle beside a square", parts, links)]
    _json("region_graphs.json", [{"image_id": n, "regions": regions} for n in EXAMPLES])
    scenes = [{"image_id": n, "objects": parts, "relationships": links} for n in EXAMPLES]
    _json("scene_graphs.json", scenes)

    for folder in ("Annotations", "Sentences"):
        Path(folder).mkdir()
    size = "<size><width>128</width><height>128</height></size>"
    box = "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>60</xmax><ymax>60</ymax></bndbox>"
    for n, example in EXAMPLES.items():
        annotation = f"<annotation>{size}<object><name>1</name>{box}</object></annotation>"
        _text(f"Annotations/{n}.xml", [annotation])
        _text(f"Sentences/{n}.txt", (f"[/EN#1/other {text[:-1]}] ." for text in example.captions))
    with tarfile.open("entities.tar.gz", "w:gz") as archive:
        archive.add("Annotations")
        archive.add("Sentences")

    write_layout()
    for old, new in (("anno", "annotation"), ("pooled", "resnet101.ctrl"), ("hdf5", "objrels")):
        Path(old).rename(new)


def _features():
    regions = {n: np.random.default_rng(n).random((3, 4), np.float32) for n in EXAMPLES}
    stems = ("data/cocotalk", "data/cocobu")
    for folder in ("features", *(f"{stem}_{kind}" for stem in stems for kind in ("fc", "att"))):
        Path(folder).mkdir(parents=True)
        for n, rows in regions.items():
            np.save(f"{folder}/{n}.npy", rows.mean(0) if folder.endswith("_fc") else rows)
    Path("trainval").mkdir()
    Path("trainval/all.tsv").write_text("".join(tsv_line(*one) for one in regions.items()))
    with h5py.File("coco_detections.hdf5", "w") as file:
        file.update({f"{n}_features": rows for n, rows in regions.items()})


def _models():
    save_two_towers("Siglip", DEFAULT_ENCODER)
    save_family("smolvlm", VLM)
    stages = {"embedding_size": 4, "hidden_sizes": [8] * 4, "depths": [1] * 4}
    hf.ResNetModel(hf.ResNetConfig(**stages)).save_pretrained(RESNET)
    hf.ConvNextImageProcessorPil(size={"shortest_edge": 32}).save_pretrained(RESNET)
    config = hf.DetrConfig(
        backbone_config=hf.ResNetConfig(**stages, out_features=["stage4"]),
        **{"d_model": 32, "num_queries": 4, "encoder_layers": 1, "decoder_layers": 1},
        **{"encoder_ffn_dim": 8, "decoder_ffn_dim": 8},
    )
    hf.DetrForObjectDetection(config).save_pretrained(DEFAULT_DETECTOR)
    hf.DetrImageProcessorPil().save_pretrained(DEFAULT_DETECTOR)


def _runs():
    """They have had one update, so a resume has work to do."""
    rlcap.prepare("with_graphs.jsonl", "DATA", images="photos", encoder="pixels")
    rlcap.prepare("other.jsonl", "OTHER", images="photos", encoder="pixels")
    with patch.object(Trainer, "total_steps", return_value=1):
        for seed, name in enumerate(("RUN", "RUN2")):
            rlcap.train("DATA", out=name, policy_settings={"width": 16}, seed=seed)
        settings = {"policy": "asg2caption", "policy_settings": {"width": 16}, "trainer": "xe"}
        rlcap.train("DATA", out="ASG_RUN", **settings)
        rlcap.train("DATA", out="IMP", policy="imp", policy_settings={"width": 8})


def _checkpoints():
    sizes = rlcap.open_data("DATA").per_graph().features.sizes
    torch.save(icp_checkpoint("transformer", features=sizes["regions"]), "model-best.pth")
    _json("cocotalk.json", {"ix_to_word": dict(enumerate(ICP_WORDS, 1))})
    modules = {}
    for name, value in asg_checkpoint(pooled=sizes["pooled"], boxes=sizes["boxes"]).items():
        module, _, key = name.partition(".")
        modules.setdefault(module, {})[key] = value
    torch.save(modules, "model.th")
    _json("word2int.json", {word: n for n, word in enumerate(ASG_WORDS)})
