"""Up-Down and the transformer beside ImageCaptioning.pytorch: agreement, then speed.

    python benchmarks/policies.py --peer path/to/ImageCaptioning.pytorch [--policy updown]

Both sides have the same weights, in float32 and with no dropout, at the sizes of its configs:
36 random regions of 2,048 and COCO's 9,488 outputs. A short cross-entropy warm-up gives captions
natural lengths. Its transformer is timed with `--cached_transformer`, the faster of its two.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import COCO_ACTIONS, FEATURE_WIDTH, coco_examples, race, random_grids
from peers import MAX_LENGTH, SAMPLES, Reference, Renumbered
from safetensors.torch import load_file, save_file
from scst_step import compare, report
from torch import Tensor, nn

import rlcap
from rlcap.data.dataset import Dataset
from rlcap.data.features import Features
from rlcap.decoding.decoder import decode
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.policies.icp_weights import places
from rlcap.policies.updown import UpDown
from rlcap.text.vocabulary import WordVocabulary
from rlcap.training.learner import Learner
from rlcap.training.run import Run

SIZES = {
    "updown": {"rnn_size": 1000, "input_encoding_size": 1000, "att_hid_size": 512},
    "transformer": {"N_enc": 6, "N_dec": 6, "d_model": 512, "d_ff": 2048},
}
SMALL_SIZES = {
    "updown": {"rnn_size": 64, "input_encoding_size": 48, "att_hid_size": 32},
    "transformer": {"N_enc": 2, "N_dec": 2, "d_model": 64, "d_ff": 128},
}
WARM_UP_RATES = {"updown": 2e-3, "transformer": 5e-4}
IMAGES, CHECKED_IMAGES, GRID_SIDE, BEAM = 5000, 16, 6, 5
FLOAT32 = Hardware.choose("cpu", "fp32")


def imported(peer: Reference, words: Renumbered, data: Dataset) -> Policy:
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint, talk, out = (Path(scratch, n) for n in ("model.pth", "cocotalk.json", "run"))
        torch.save(peer.model.state_dict(), checkpoint)
        talk.write_text(json.dumps({"ix_to_word": words.ix_to_word}))
        run = rlcap.import_checkpoint(checkpoint, vocabulary=talk, data=data, out=out)
        return Run(run).load_policy()


def warm_up(policy: Policy, data: Dataset, steps: int, rate: float) -> None:
    # Random regions say nothing of the caption, so a few teach as much as all.
    few = replace(data, features=replace(data.features, grid=data.features.grid[:, :2, :2]))
    env = CaptionVectorEnv(data=few, vocabulary=policy.vocabulary, max_length=MAX_LENGTH)
    policy.head.calibrate(data.sample_captions(), policy.vocabulary)
    for module in policy.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    trainer = rlcap.CrossEntropy(steps=steps, batch_size=32, learning_rate=rate)
    learner = Learner(policy, env, trainer, Hardware.choose("cpu"), seed=0)
    for number in range(steps):
        learner.step(number)
        if isinstance(policy, UpDown):  # Their embeddings go through a ReLU.
            policy.word_vectors().detach().relu_()
    # We never teach UNK, so let it follow the rarest word, from its own frequency.
    weight = policy.head.weight.detach()
    weight[:, WordVocabulary.unknown] = weight[:, -1]


def give_weights(policy: Any, peer: Reference, words: Renumbered) -> None:
    """The same function as `policy`, in a form that leaves the import all its folding to do."""
    theirs = peer.model.state_dict()
    for name, place in places(policy, words.words).items():
        if name.endswith("bias_ih"):
            theirs[name].copy_(place.read() - theirs[name.replace("_ih", "_hh")])
        elif name == "embed.0.weight":
            theirs[name].copy_(place.read().where(place.read() > 0, -1))
        elif not name.endswith(("bias_hh", "alpha_net.bias")):
            theirs[name].copy_(place.read())


def with_varying_regions(data: Dataset) -> Dataset:
    counts = np.linspace(10, GRID_SIDE**2, CHECKED_IMAGES, dtype=int)
    grids = data.features.grid[:CHECKED_IMAGES].reshape(CHECKED_IMAGES, GRID_SIDE**2, -1)
    images = [grid[:count] for grid, count in zip(grids, counts, strict=True)]
    pooled = np.stack([image.mean(0) for image in images])
    features = Features(pooled, np.concatenate(images), np.cumsum([0, *counts]))
    return replace(data, examples=data.examples[:CHECKED_IMAGES], features=features)


@torch.no_grad()
def check_agreement(
    label: str, policy: Policy, peer: Reference, words: Renumbered, data: Dataset
) -> None:
    examples, end = torch.arange(len(data.examples)), policy.vocabulary.end
    texts = [text for example in data.examples for text in example.captions[:SAMPLES]]
    rows = [torch.tensor([*policy.vocabulary.encode(text), end]) for text in texts]
    actions = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)[:, :MAX_LENGTH]
    batch = data.batch(examples, FLOAT32.device)
    ours = policy.eval().score(batch, examples.repeat_interleave(SAMPLES), actions)

    targets = words.numbers[actions]
    pooled, regions, real = peer.see(data, examples.tolist())
    every = peer.model.eval()(pooled, regions, nn.functional.pad(targets, (1, -1)), real)
    raw = every.gather(2, targets[:, :, None])[:, :, 0]
    conditioned = raw - (-every[:, :, words.unknown].exp()).log1p()
    counted = (actions >= 0) & (targets != words.unknown)
    gaps = [(ours - theirs)[counted].abs() for theirs in (conditioned, raw)]

    greedy = words.numbers[decode(policy, data.features, examples, MAX_LENGTH, FLOAT32)]
    their_greedy = peer.decode(data, examples.tolist(), beam=1)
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


def compare_beams(
    policy: Policy, peer: Reference, words: Renumbered, data: Dataset, images: int, rounds: int
) -> None:
    examples, captions = torch.arange(images), {}

    def ours(_: int) -> None:
        actions = decode(policy, data.features, examples, MAX_LENGTH, FLOAT32, BEAM)
        captions["rlcap"] = words.numbers[actions]

    def theirs(_: int) -> None:
        captions["peer"] = peer.decode(data, examples.tolist(), BEAM)

    seconds = race({"rlcap": ours, "peer": theirs}, rounds, warm_up=False)
    lengths = tuple(float((one > 0).sum() / images) for one in captions.values())
    report(f"fp32 beam {BEAM} x {images}", peer, seconds, lengths)
    print(f"{'':18} {count_same(*captions.values())}")


def measure(
    name: str, data: Dataset, vocabulary: WordVocabulary, options: argparse.Namespace
) -> None:
    words, varying = Renumbered(vocabulary), with_varying_regions(data)
    sizes = (SMALL_SIZES if options.small else SIZES)[name]
    settings = {**sizes, "vocab": words.ix_to_word, "drop_prob_lm": 0.0, "dropout": 0.0}
    torch.manual_seed(0)
    peer = Reference(options.peer, data, words, name, **settings)
    weights = sum(parameter.numel() for parameter in peer.model.parameters())
    print(f"\n{name}: {weights / 1e6:.1f}M weights, {len(words):,} outputs", flush=True)
    policy = imported(peer, words, data)
    check_agreement("untrained", policy, peer, words, varying)

    label = f"{name}-{'small' if options.small else 'full'}-{options.warm_steps}"
    kept = options.weights and options.weights / f"{label}.safetensors"
    if kept and kept.exists():
        policy.load_state_dict(load_file(kept))
    else:
        warm_up(policy, data, options.warm_steps, 1e-2 if options.small else WARM_UP_RATES[name])
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
            save_file(policy.state_dict(), kept)
    give_weights(policy, peer, words)
    policy = imported(peer, words, data)
    check_agreement("warmed", policy, peer, words, varying)

    if name == "transformer" and not options.uncached:
        warmed = peer.model.state_dict()
        peer = Reference(options.peer, data, words, name, **settings, cached_transformer=True)
        peer.model.load_state_dict(warmed)
        peer.name += ", cached"
    compare_beams(policy, peer, words, data, options.beam_images, options.rounds)
    env = CaptionVectorEnv(data=data, vocabulary=vocabulary, max_length=MAX_LENGTH)
    for baseline in ("greedy", "leave_one_out"):
        compare(policy, env, peer, baseline, "fp32", options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--peer", type=Path, required=True, help="a checkout, with its cider submodule")
    add("--policy", nargs="+", choices=list(SIZES), default=list(SIZES))
    add("--small", action="store_true", help="tiny models, for a quick trial")
    add("--uncached", action="store_true", help="time its default transformer, which has no cache")
    add("--weights", type=Path, metavar="DIR", help="keep the warmed weights here between runs")
    add("--warm-steps", type=int, default=120)
    add("--beam-images", type=int, default=50)
    add("--rounds", type=int, default=3)
    add("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    examples, words = coco_examples()
    width = 64 if options.small else FEATURE_WIDTH
    data = Dataset("coco", examples[:IMAGES], random_grids(IMAGES, GRID_SIDE, width), None)
    vocabulary = WordVocabulary(words[: COCO_ACTIONS - 2])  # They add the end and UNK.
    for name in options.policy:
        measure(name, data, vocabulary, options)


if __name__ == "__main__":
    main()
