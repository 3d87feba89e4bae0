"""Up-Down and the transformer, imported from ImageCaptioning.pytorch: do the two agree?

    python benchmarks/policies.py --peer path/to/ImageCaptioning.pytorch [--policy updown]

The models are those that `run.py` times, in float32, first untrained and then warmed.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from suite.icp import Icp
from suite.inputs import GRID_SIDE, MAX_LENGTH, SAMPLES, SIZES, Inputs
from torch import Tensor, nn

import rlcap
from rlcap.data.dataset import Dataset
from rlcap.data.features import Features
from rlcap.decoding.decoder import decode
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.training.run import Run

POLICIES, CHECKED_IMAGES = ["updown", "transformer"], 16
FLOAT32 = Hardware.choose("cpu", "fp32")


def imported(peer: Icp, data: Dataset) -> Policy:
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint, talk, out = (Path(scratch, n) for n in ("model.pth", "cocotalk.json", "run"))
        torch.save(peer.model.state_dict(), checkpoint)
        talk.write_text(json.dumps({"ix_to_word": peer.words.ix_to_word}))
        run = rlcap.import_checkpoint(checkpoint, vocabulary=talk, data=data, out=out)
        return Run(run).load_policy()


def with_varying_regions(data: Dataset) -> Dataset:
    counts = np.linspace(10, GRID_SIDE**2, CHECKED_IMAGES, dtype=int)
    grids = data.features.grid[:CHECKED_IMAGES].reshape(CHECKED_IMAGES, GRID_SIDE**2, -1)
    images = [grid[:count] for grid, count in zip(grids, counts, strict=True)]
    pooled = np.stack([image.mean(0) for image in images])
    features = Features(pooled, np.concatenate(images), np.cumsum([0, *counts]))
    return replace(data, examples=data.examples[:CHECKED_IMAGES], features=features)


@torch.no_grad()
def check_agreement(label: str, policy: Policy, peer: Icp, data: Dataset) -> None:
    examples, end = torch.arange(len(data.examples)), policy.vocabulary.end
    words = peer.words
    texts = [text for example in data.examples for text in example.captions[:SAMPLES]]
    rows = [torch.tensor([*policy.vocabulary.encode(text), end]) for text in texts]
    actions = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)[:, :MAX_LENGTH]
    batch = data.batch(examples, FLOAT32.device)
    ours = policy.eval().score(batch, examples.repeat_interleave(SAMPLES), actions)

    targets = words.numbers[actions]
    pooled, regions, real = peer.see(data.features, examples.tolist())
    every = peer.model.eval()(pooled, regions, nn.functional.pad(targets, (1, -1)), real)
    raw = every.gather(2, targets[:, :, None])[:, :, 0]
    conditioned = raw - (-every[:, :, words.unknown].exp()).log1p()
    counted = (actions >= 0) & (targets != words.unknown)
    gaps = [(ours - theirs)[counted].abs() for theirs in (conditioned, raw)]

    greedy = words.numbers[decode(policy, data.features, examples, MAX_LENGTH, FLOAT32)]
    their_greedy = peer.decode(data.features, examples.tolist(), beam=1)
    before_unknown = (their_greedy == words.unknown).cumsum(1) == 0
    print(
        f"{label}: over {len(gaps[0]):,} tokens, log-probabilities differ by at most "
        f"{gaps[0].max():.1e} given no UNK, else {gaps[1].max():.1e} (mean {gaps[1].mean():.1e})\n"
        f"  greedy: {count_same(greedy, their_greedy)}; {(~before_unknown).any(1).sum()} of theirs "
        f"have UNK, and {(greedy != their_greedy)[before_unknown].sum()} words differ before one",
        flush=True,
    )


def count_same(ours: Tensor, theirs: Tensor) -> str:
    same, distinct = (ours == theirs).all(1).sum(), len(theirs.unique(dim=0))
    return f"{same} of {len(ours)} captions are the same ({distinct} distinct)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--peer", type=Path, required=True, help="a checkout, with its cider submodule")
    add("--policy", nargs="+", choices=POLICIES, default=POLICIES)
    add("--size", choices=SIZES, default="coco")
    add("--work", type=Path, metavar="DIR", help="the cache of run.py")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(SIZES[options.size], options.work or Path(scratch), options.peer)
        data = with_varying_regions(inputs.data)
        for name in options.policy:
            peer = Icp(inputs, name, cached_transformer=False)
            check_agreement(f"{name}, untrained", imported(peer, data), peer, data)
            check_agreement(f"{name}, warmed", imported(peer.warmed(), data), peer, data)


if __name__ == "__main__":
    main()
