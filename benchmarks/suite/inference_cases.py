"""Models without gradients: greedy decoding, beam search, and the image encoder."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rlcap.data.features import Batch
from rlcap.decoding.decoder import decode
from rlcap.vision.encoders import encode_files, load_encoder
from rlcap.vision.images import open_image
from suite import icp, models, plain
from suite.inputs import MAX_LENGTH, Inputs
from suite.measure import Case, Measured, Turn

ENCODER, GRID = "microsoft/resnet-50", 7
_PEER_BATCH = 100  # Images that a baseline decodes at once.

Decode = Callable[[Tensor], Tensor]
"""From examples to their captions' actions."""


def cases(inputs: Inputs) -> Iterator[Case]:
    searches = [
        ("nic", 1, 200, 3),
        ("nic", 5, 20, 3),
        ("updown", 5, 10, 1),
        ("transformer", 5, 10, 1),
    ]
    for policy, beam, images, rounds in searches:
        images = min(images, inputs.size.test)
        yield Case(
            name=f"{'beam' if beam > 1 else 'greedy'}/{policy}",
            input=f"{images} images" + f", beam {beam}" * (beam > 1),
            ours=partial(_decoding, _our_decoder, policy, beam, images),
            baseline=decoder_name(inputs, policy),
            theirs=partial(_decoding, their_decoder, policy, beam, images),
            rounds=rounds,
            counts_flops=True,
        )
    photographs, batch = (16, 8) if inputs.device == "cpu" else (1024, 128)
    yield Case(
        name="features",
        input=f"{photographs} {picture_kind(inputs)}, ResNet-50",
        ours=partial(_features, photographs),
        baseline="the bare encoder, on ready tensors",
        theirs=partial(_bare_encoder, photographs, batch),
        rounds=3,
        counts_flops=True,
        is_sized=False,
        least_ratio=0.8,
    )


def picture_kind(inputs: Inputs) -> str:
    return "photographs" if inputs.photograph_folder else "drawings"


def decoder_name(inputs: Inputs, policy: str) -> str:
    return f"ImageCaptioning.pytorch's `{icp.MODELS[policy]}`" if inputs.peer else "a plain loop"


def their_decoder(inputs: Inputs, name: str, beam: int) -> Decode:
    """Its captions are in ImageCaptioning.pytorch's ids."""
    if inputs.peer:
        peer = icp.Icp(inputs, name).warmed()
        return _in_batches(lambda part: peer.decode(inputs.features, part.tolist(), beam))
    policy, hardware = models.warmed(inputs, name, inputs.features.sizes), inputs.hardware
    numbers = icp.Renumbered(inputs.vocabulary).numbers

    def search(part: Tensor) -> Tensor:
        with hardware.autocast():
            actions = plain.search(policy, Batch(inputs.features, part, hardware.device), beam)
        return torch.nn.functional.pad(numbers[actions.cpu()], (0, MAX_LENGTH - actions.shape[1]))

    return _in_batches(search)


def _in_batches(decode_part: Decode) -> Decode:
    return lambda examples: torch.cat([decode_part(part) for part in examples.split(_PEER_BATCH)])


def _our_decoder(inputs: Inputs, name: str, beam: int) -> Decode:
    policy = models.warmed(inputs, name, inputs.features.sizes)
    return lambda examples: decode(
        policy, inputs.features, examples, MAX_LENGTH, inputs.hardware, beam
    )


def _decoding(
    build: Callable[..., Decode], name: str, beam: int, images: int, inputs: Inputs
) -> Turn:
    decoder, examples = build(inputs, name, beam), inputs.size.images - 1 - torch.arange(images)
    return lambda _: Measured(words=plain.words_in(decoder(examples)))


def _files(inputs: Inputs, count: int) -> list[Path]:
    return list(islice(cycle(inputs.photographs), count))


def _features(count: int, inputs: Inputs) -> Turn:
    """From the files to the vectors and grids that `rlcap prepare` stores."""
    encoder, files = load_encoder(inputs.hardware, ENCODER), _files(inputs, count)

    def turn(_: int) -> None:
        list(encode_files(encoder, files, [[]] * count, inputs.hardware.device, GRID))

    return turn


def _bare_encoder(count: int, batch: int, inputs: Inputs) -> Turn:
    encoder = load_encoder(inputs.hardware, ENCODER)
    pixels = np.stack([encoder.resize(open_image(file)) for file in _files(inputs, count)])
    # Channels last, as rlcap has them, which is the faster layout.
    ready = torch.from_numpy(pixels).to(inputs.hardware.device).permute(0, 3, 1, 2) / 255

    @torch.inference_mode()
    def turn(_: int) -> None:
        with inputs.hardware.autocast():
            for part in ready.split(batch):
                encoder.model(pixel_values=part)

    return turn
