"""Photographs and transformers encoders. The models are tiny and random, so nothing downloads."""

import struct
import warnings
import zlib

import numpy as np
import pytest
import torch
import transformers
from conftest import write_lines
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rlcap
from rlcap import RlcapError
from rlcap.hardware import Hardware
from rlcap.limits import IMAGE_PIXELS
from rlcap.vision.encoders import encode_files, load_encoder
from rlcap.vision.images import check_image, image_size, open_image

HARDWARE = Hardware.choose("cpu", "fp32")
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
PICTURE = {"image_size": 32, "patch_size": 16}
MODELS = {
    "resnet": lambda: transformers.ResNetForImageClassification(
        transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    ),
    # This checkpoint has no pooler, so the one that transformers adds is random.
    "vit": lambda: transformers.ViTForImageClassification(
        transformers.ViTConfig(**SMALL, **PICTURE)
    ),
    "siglip": lambda: transformers.SiglipModel(
        transformers.SiglipConfig(text_config=SMALL, vision_config=SMALL | PICTURE)
    ),
    "bert": lambda: transformers.BertModel(transformers.BertConfig(**SMALL, vocab_size=10)),
}


def save_model(kind, folder):
    model = MODELS[kind]().eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32},'
        '"do_normalize": true, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.6, 0.7]}'
    )
    return model


def noise(path, size, seed=0):
    pixels = np.random.default_rng(seed).integers(256, size=(*size, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path)
    return path


@pytest.mark.parametrize("kind", ["resnet", "vit", "siglip"])
@torch.no_grad()
def test_features_equal_the_models_own_on_the_whole_frame(kind, tmp_path):
    model = save_model(kind, tmp_path)
    files = [noise(tmp_path / f"{n}.png", (20 + 9 * n, 70), n) for n in range(11)]
    encoder = load_encoder(HARDWARE, str(tmp_path))
    encoded = encode_files(encoder, files, [[]] * len(files), HARDWARE.device)
    features = np.stack([vector for vector, *_ in encoded])

    squeezed = np.stack([Image.open(f).resize((32, 32), Image.Resampling.BICUBIC) for f in files])
    pixels = torch.tensor((squeezed / 255 - [0.1, 0.2, 0.3]) / [0.5, 0.6, 0.7]).float()
    output = getattr(model, "vision_model" if kind == "siglip" else kind)(
        pixels.permute(0, 3, 1, 2)
    )
    if kind == "resnet":
        expected = output.pooler_output.flatten(1)
    else:
        summary = output.pooler_output if kind == "siglip" else output.last_hidden_state[:, 0]
        expected = torch.cat([summary, output.last_hidden_state.mean(1)], 1)
    np.testing.assert_allclose(features, expected, atol=1e-4)
    in_bfloat16 = load_encoder(Hardware.choose("cpu", "bf16"), str(tmp_path))
    rough, *_ = in_bfloat16.encode(list(squeezed), [[]] * len(squeezed))
    np.testing.assert_allclose(rough, expected, atol=0.1)


def test_a_text_model_is_no_encoder(tmp_path):
    save_model("bert", tmp_path)
    with pytest.raises(RlcapError, match="not a vision model"):
        load_encoder(HARDWARE, str(tmp_path))


def test_a_run_alone_captions_photographs_as_it_did_their_features(tmp_path):
    save_model("vit", tmp_path / "encoder")
    (tmp_path / "photos").mkdir()
    files = [noise(tmp_path / "photos" / f"{n}.png", (3, 2), n) for n in range(12)]
    records = [{"image": f.name, "captions": [f"number {n}"]} for n, f in enumerate(files)]
    data = rlcap.prepare(
        write_lines(tmp_path / "captions.jsonl", records),
        tmp_path / "data",
        images=tmp_path / "photos",
        encoder=str(tmp_path / "encoder"),
    )
    trainer = rlcap.CrossEntropy(steps=150, learning_rate=0.02)
    run = rlcap.train(
        data, out=tmp_path / "run", trainer=trainer, policy_settings={"width": 32}
    ).run
    report = rlcap.evaluate(run, split="train", metrics="bleu", checkpoint="last")
    assert len(set(report.captions)) > 3

    (tmp_path / "data").rename(tmp_path / "gone")
    (tmp_path / "encoder" / "preprocessor_config.json").unlink()  # The run has its own copy.
    photos = [tmp_path / "photos" / name for name in report.image_ids]
    assert [r["caption"] for r in rlcap.caption(run, *photos, checkpoint="last")] == report.captions


def test_photographs_open_as_a_viewer_shows_them(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("L", (4, 2), 100).save(tmp_path / "turned.jpg", exif=turned)
    Image.new("RGBA", (1, 1), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((1, 1), 100 * 257, np.uint16)).save(tmp_path / "deep.png")
    assert open_image(tmp_path / "turned.jpg").size == (2, 4)
    assert open_image(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)
    assert open_image(tmp_path / "deep.png").getpixel((0, 0)) == (100, 100, 100)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "turned.jpg").read_bytes()[:200])
    with pytest.raises(RlcapError, match=r"cannot read the image .*cut\.jpg"):
        open_image(tmp_path / "cut.jpg")


GREY = np.arange(0, 256, 8, np.uint8).reshape(4, 8)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], 2)
PALETTE = Image.fromarray(GREY // 8).convert("P")
PALETTE.putpalette(COLOUR.tobytes())


@pytest.mark.parametrize(
    ("name", "stored", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), GREY),
        ("grey_alpha.png", Image.fromarray(GREY).convert("LA"), GREY),
        ("palette.gif", PALETTE, COLOUR),
        ("cmyk.tif", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
        ("alpha.webp", Image.fromarray(COLOUR).convert("RGBA"), COLOUR),
        ("16.png", Image.fromarray(GREY * np.uint16(257)), GREY),
        ("16.pgm", Image.fromarray(GREY * np.uint16(257)), GREY),
        ("big_endian.tif", Image.fromarray((GREY * np.uint16(256)).astype(">u2")), GREY),
        ("8_in_32.tif", Image.fromarray(GREY.astype(np.int32)), GREY),
        ("16_in_32.tif", Image.fromarray(GREY * np.int32(257)), GREY),
        ("32.tif", Image.fromarray(GREY.astype(np.int32) << 23), GREY),
        ("unit.tif", Image.fromarray(GREY / np.float32(255)), GREY),
        ("float.tif", Image.fromarray(GREY.astype(np.float32)), GREY),
    ],
)
def test_every_kind_of_pixel_gives_the_clean_picture(name, stored, expected, tmp_path):
    stored.save(tmp_path / name, lossless=True)
    opened = np.asarray(open_image(tmp_path / name))
    np.testing.assert_array_equal(opened, np.broadcast_to(np.atleast_3d(expected), COLOUR.shape))


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    Image.new("RGB", (8, 8), (200, 40, 90)).convert("CMYK").save(tmp_path / "a.jpg")
    assert open_image(tmp_path / "a.jpg").getpixel((4, 4)) == pytest.approx((200, 40, 90), abs=3)


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
def test_every_orientation_comes_out_upright(suffix, tmp_path):
    across = COLOUR.swapaxes(0, 1)
    flips = COLOUR, COLOUR[:, ::-1], COLOUR[::-1, ::-1], COLOUR[::-1]
    turns = across, across[::-1], across[::-1, ::-1], across[:, ::-1]
    for orientation, stored in enumerate((*flips, *turns), 1):
        exif, path = Image.Exif(), tmp_path / f"{orientation}.{suffix}"
        exif[0x0112] = orientation
        Image.fromarray(stored).save(path, exif=exif, lossless=True)
        np.testing.assert_array_equal(open_image(path), COLOUR)
        assert image_size(path) == (8, 4)


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_damaged_exif_does_not_spoil_the_picture(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(COLOUR).save(path, exif=b"Exif\0\0not a TIFF header", lossless=True)
    np.testing.assert_array_equal(open_image(path), COLOUR)
    assert image_size(path) == (8, 4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif", "tif", "bmp"])
@given(place=st.floats(0, 0.9), byte=st.integers(0, 255))
def test_damage_gives_a_picture_or_a_message(tmp_path_factory, suffix, place, byte):
    path = noise(tmp_path_factory.getbasetemp() / f"damaged.{suffix}", (16, 16))
    whole = bytearray(path.read_bytes())
    path.write_bytes(whole[: int(place * len(whole))])
    with pytest.raises(RlcapError, match=r"empty|damaged"):
        check_image(path, decode=False)
    whole[int(place * len(whole))] = byte
    path.write_bytes(whole)
    try:
        result = open_image(path).mode
    except RlcapError as error:
        result = str(error)
    assert result == "RGB" or result.startswith(f"cannot read the image {path}: ")


def png_header(path, width, height):
    chunks = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT", b"IEND"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("read", [open_image, image_size, lambda path: check_image(path, False)])
@pytest.mark.parametrize("height", [IMAGE_PIXELS // 10_000 + 1, 2**31 - 1])
def test_too_many_pixels_are_refused_from_the_header(read, height, tmp_path):
    with pytest.raises(RlcapError, match=r"huge\.png: .* 250,000,000 pixels; scale it down"):
        read(png_header(tmp_path / "huge.png", 10_000, height))


def test_pixels_up_to_the_limit_pass_with_no_warning(tmp_path):
    with warnings.catch_warnings(action="error"):
        assert check_image(png_header(tmp_path / "a.png", 10_000, IMAGE_PIXELS // 10_000), False)


def test_postscript_is_not_run(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(RlcapError, match="no known format"):
        open_image(tmp_path / "a.jpg")
