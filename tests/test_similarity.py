"""The similarity reward, against the logits of tiny random models in plain transformers."""

import json
import shutil
import string
from types import SimpleNamespace

import pytest
import torch
import transformers
from conftest import CPU, dataset_of
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import rlcap
from rlcap.data.scenes import make_scenes
from rlcap.errors import RlcapError
from rlcap.rewards.similarity import ImageTextSimilarity

POSITIONS = 24
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
TOWER |= {"num_attention_heads": 2}
VISION = TOWER | {"image_size": 16, "patch_size": 8}


def build(family, folder):
    """Both spell captions letter by letter, and neither tokenizer knows the length limit."""
    names = ["<pad>", "<unk>", "<s>", "</s>", *string.ascii_lowercase]
    letters = Tokenizer(models.BPE({n: i for i, n in enumerate(names)}, [], unk_token="<unk>"))
    letters.pre_tokenizer = pre_tokenizers.Whitespace()
    letters.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 2), ("</s>", 3)]
    )
    inputs = ["input_ids", "attention_mask"] if family == "CLIP" else ["input_ids"]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=letters, pad_token="<pad>", model_input_names=inputs
    )
    text = TOWER | {"vocab_size": len(names), "max_position_embeddings": POSITIONS}
    text |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(text_config=text, vision_config=VISION)
    model = getattr(transformers, f"{family}Model")(config).eval()
    size = {"height": 16, "width": 16}
    images = getattr(transformers, f"{family}ImageProcessorPil")(size=size, do_center_crop=False)
    processor = getattr(transformers, f"{family}Processor")(images, tokenizer)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor, folder


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return build("CLIP", tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return build("Siglip", tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="module")
def few():
    return make_scenes(train=8, val=2, test=2, seed=0)


@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_it_is_the_cosine_behind_the_models_logits(family, few, request):
    model, processor, folder = request.getfixturevalue(family)
    captions, examples = ["a red box", "", "a ball " * 40, "a red box", "dog"], [0, 1, 2, 3, 0]
    expected = []
    for caption, index in zip(captions, examples, strict=True):
        inputs = processor(
            text=[caption],
            images=[few.open_image(index)],
            padding="max_length" if family == "siglip" else False,
            truncation=True,
            max_length=POSITIONS,
            return_tensors="pt",
        )
        logit = model(**inputs).logits_per_image - getattr(model, "logit_bias", 0)
        expected.append((logit / model.logit_scale.exp()).item())
    reward = ImageTextSimilarity(few, CPU, folder, batch_size=2)
    assert reward(captions, examples).tolist() == pytest.approx(expected, abs=1e-5)
    assert reward(["dog"], [0]).item() == pytest.approx(expected[-1], abs=1e-5)
    assert len({round(value, 5) for value in expected}) == 5


def test_photographs_are_opened_once_and_equal_captions_embedded_once(clip, few):
    graphs, opened, rows = few.per_graph(), [], []
    spied = SimpleNamespace(
        examples=graphs.examples, open_image=lambda i: opened.append(i) or graphs.open_image(i)
    )
    reward = ImageTextSimilarity(spied, CPU, clip[2])
    reward._model.text_projection.register_forward_hook(lambda m, i, out: rows.append(len(out)))
    examples = list(range(12))
    first = reward(["a box", "a ball"] * 6, examples)
    assert torch.equal(reward(["a box", "a ball"] * 6, examples), first)
    assert len(opened) == len({graphs.examples[index].image for index in examples}) < 12
    assert rows == [2, 2]


def test_a_run_trains_with_it(clip, few, tmp_path):
    term = {"fn": "rlcap.rewards.similarity.ImageTextSimilarity", "model": str(clip[2])}
    outcome = rlcap.train(
        few,
        out=tmp_path / "run",
        policy_settings={"width": 8},
        warm_start=None,
        trainer=rlcap.SCST(steps=2, batch_size=2),
        reward={"similarity": term},
    )
    assert -1 <= outcome.best["reward/similarity"] <= 1


def test_the_model_must_be_named(few, refused, tmp_path):
    assert "reward.similarity.model" in refused("train", "reward=similarity", "out=run")
    with pytest.raises(RlcapError, match="`model` is missing"):
        rlcap.train(few, out=tmp_path / "run", reward="similarity")
    assert not (tmp_path / "run").exists()


def test_unfit_models_and_data_are_refused(clip, few, tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**VISION)).save_pretrained(tmp_path / "vit")
    with pytest.raises(RlcapError, match="does not embed both"):
        ImageTextSimilarity(few, CPU, tmp_path / "vit")
    with pytest.raises(RlcapError, match="cannot load the similarity model"):
        ImageTextSimilarity(few, CPU, tmp_path / "absent")
    shutil.copy(clip[2] / "config.json", tmp_path / "vit")
    with pytest.raises(RlcapError, match="has no weights for"):
        ImageTextSimilarity(few, CPU, tmp_path / "vit")
    with pytest.raises(RlcapError, match="no photographs"):
        ImageTextSimilarity(dataset_of([["a box"]]), CPU, clip[2])


def test_a_models_own_code_does_not_run_unasked(few, tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(RlcapError, match="custom code"):
        ImageTextSimilarity(few, CPU, tmp_path)
    assert not (tmp_path / "ran").exists()
