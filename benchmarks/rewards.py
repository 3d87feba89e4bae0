"""Time the rewards as a trainer calls them, from action ids to a tensor of values.

    python benchmarks/rewards.py [--data DATA] [--peer path/to/ImageCaptioning.pytorch]

The captions are references of other images, so they have natural lengths and none repeats.
On COCO the images are new to SPICE_fast, so its time includes parsing their references.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from common import DATA_HELP, load, race
from peers import MAX_LENGTH, make_peer
from torch import Tensor

from rlcap.rewards.reward import Reward

CAPTIONS_AN_IMAGE = 6
OTHERS = {"BLEU-4": "bleu", "ROUGE-L": "rlcap.rewards.rouge.RougeL", "SPICE_fast": "spice"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="coco", help=DATA_HELP)
    parser.add_argument("--peer", type=Path, help="a checkout, with its cider submodule")
    parser.add_argument("--rounds", type=int, default=50)
    options = parser.parse_args()
    torch.set_num_threads(1)

    data, vocabulary = load(options.data)
    peer = make_peer(options.peer, data, vocabulary)
    rewards = {
        name: Reward(reward, data, vocabulary, torch.device("cpu"))
        for name, reward in {"CIDEr-D": "cider", **OTHERS}.items()
    }
    rng, train, captions = np.random.default_rng(0), data.split("train"), data.training_captions

    def batch(images: int) -> tuple[Tensor, Tensor]:
        chosen = rng.integers(len(captions), size=images * CAPTIONS_AN_IMAGE)
        rows = [
            [*vocabulary.encode(captions[i]), 0, *[-1] * MAX_LENGTH][:MAX_LENGTH] for i in chosen
        ]
        examples = train[rng.integers(len(train), size=images)]
        return examples.repeat_interleave(CAPTIONS_AN_IMAGE), torch.tensor(rows)

    for images in (10, 50):
        batches = [batch(images) for _ in range(options.rounds + 1)]
        for_peer = [(e[::CAPTIONS_AN_IMAGE].tolist(), a.clamp(min=0)) for e, a in batches]
        rivals = {name: lambda n, r=r, b=batches: r(*b[n]) for name, r in rewards.items()}
        rivals[peer.name] = lambda n, b=for_peer: peer.reward(*b[n])
        seconds, size = race(rivals, options.rounds), images * CAPTIONS_AN_IMAGE
        print(f"{size} captions a call:")
        for name, taken in seconds.items():
            print(f"  {name:24} {size / taken:8,.0f} a second  {taken / size * 1e3:.3f} ms each")
        print(f"  CIDEr-D is {seconds[peer.name] / seconds['CIDEr-D']:.0f}x {peer.name}")


if __name__ == "__main__":
    main()
