"""Compare ASG2Caption with its authors' code: first their outputs, then their speed.

    python benchmarks/asg2caption.py --peer path/to/asg2cap --data DATA

Graphs and captions of DATA are written in their layout with random features, and each side
reads those files with its own code. Our weights are always theirs, through `rlcap import`.
Their batches are read and collated before the clock starts; ours are made on the clock.
"""

import argparse
import json
import logging
import math
import sys
import tempfile
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

import h5py
import numpy as np
import torch
from common import race
from torch import Tensor

import rlcap
from rlcap.data.dataset import Dataset
from rlcap.decoding.decoder import decode
from rlcap.envs import CaptionVectorEnv
from rlcap.graphs.asg import Graph, enclose
from rlcap.hardware import Hardware
from rlcap.policies.asg2cap_weights import SPECIAL_WORDS, places
from rlcap.policies.asg2caption import ASG2Caption
from rlcap.text.tokenizer import tokenize
from rlcap.text.vocabulary import WordVocabulary
from rlcap.training.learner import Learner
from rlcap.training.run import Run

BATCH, FEATURES, MOST_NODES, MOST_TOKENS, IMAGES = 128, 2048, 10, 25, 400
BOS, EOS, UNK = SPECIAL_WORDS.values()
CPU = Hardware.choose("cpu", "fp32")
QUIET = logging.getLogger("asg2cap")

FULL = "rgcn.flow.memory"
# Readers with their collate functions, and the models that their driver pairs them with.
FLAT = "ImageSceneGraphFlatReader", "flat_collate_fn"
EDGES = "ImageSceneGraphReader", "sg_sparse_collate_fn"
FLOW = "ImageSceneGraphFlowReader", "sg_sparse_flow_collate_fn"
VARIANTS = {
    "node": ("flatattn.NodeBUTDAttnModel", FLAT),
    "node.role": ("flatattn.NodeRoleBUTDAttnModel", FLAT),
    "rgcn": ("graphattn.RoleGraphBUTDAttnModel", EDGES),
    "rgcn.flow": ("graphflow.RoleGraphBUTDCFlowAttnModel", FLOW),
    "rgcn.memory": ("graphmemory.RoleGraphBUTDMemoryModel", EDGES),
    FULL: ("graphmemory.RoleGraphBUTDMemoryFlowModel", FLOW),
}


def their(name: str) -> Any:
    module, _, member = name.rpartition(".")
    return getattr(import_module(f"controlimcap.{module}"), member)


def random_features(rows: int) -> np.ndarray:
    """Small enough that a short warm-up learns sentences in spite of them."""
    return 0.2 * torch.randn(rows, FEATURES).numpy()


def write_layout(source: Dataset, folder: Path) -> None:
    """The first images of `source`, with those graphs that their reader does not cut short."""
    by_image = defaultdict(list)
    for example in source.per_graph().examples:
        words, (graph,) = tokenize(example.captions[0]), example.graphs
        splits_alike = tokenize(" ".join(words)) == words  # They split at spaces only.
        if graph and len(graph.nodes()) <= MOST_NODES and splits_alike:
            by_image[example.image].append((graph, " ".join(words)))
        if len(by_image) > IMAGES + 2:
            break
    images = list(by_image.values())
    for part in ("regionfiles", "public_split"):
        (folder / part).mkdir()
    ids = range(len(images))
    for split, own in {"trn": ids[:-2], "val": ids[-2:-1], "tst": ids[-1:]}.items():
        pairs = [(str(i), str(region)) for i in own for region in range(len(images[i]))]
        np.save(folder / "regionfiles" / f"{split}_names.npy", pairs)
        np.save(folder / "public_split" / f"{split}_names.npy", [f"{i}.jpg" for i in own])
        np.save(folder / f"{split}_ft.npy", random_features(len(own)))
    for i, image in enumerate(images):
        regions, boxes = zip(*(as_region(*pair) for pair in image), strict=True)
        (folder / "regionfiles" / f"{i}.json").write_text(json.dumps(dict(enumerate(regions))))
        corners = np.unique(np.concatenate(boxes), axis=0)
        width, height = corners[:, 2:].max(0) + 1
        with h5py.File(folder / f"{i}.jpg.hdf5", "w") as file:
            file[f"{i}.jpg"] = random_features(len(corners))
            file[f"{i}.jpg"].attrs.update(boxes=corners, image_w=width, image_h=height)


def as_region(graph: Graph, phrase: str) -> tuple[dict[str, Any], list]:
    """A graph as their files have it, and the boxes whose features it needs."""
    objects, boxes = [], []
    for number, one in enumerate(graph.objects):
        x, y, right, bottom = *map(math.floor, one.box[:2]), *map(math.ceil, one.box[2:])
        boxes.append((x, y, right - 1, bottom - 1))
        labels = {"name": "object", "attributes": ["attribute"] * len(one.attributes)}
        objects.append(
            {"object_id": number, "x": x, "y": y, "w": right - x, "h": bottom - y} | labels
        )
    relations = [
        {"relationship_id": number, "subject_id": subject, "object_id": target, "name": "relation"}
        for number, (subject, target, _) in enumerate(graph.relations)
    ]
    unions = [enclose(boxes[subject], boxes[target]) for subject, target, _ in graph.relations]
    return {"objects": objects, "relationships": relations, "phrase": phrase}, [*boxes, *unions]


class Peer:
    """One of their models under their COCO config, and their reader, called unchanged."""

    def __init__(self, folder: Path, variant: str, width: int, embed_first: bool = True) -> None:
        model, (reader, collate) = VARIANTS[variant]
        self.name = variant if embed_first else f"{variant}, no embed_first"
        self._folder, self._collate = folder, their(f"readers.imgsgreader.{collate}")
        files = "public_split/trn_names.npy", "trn_ft.npy", ".", "regionfiles", "word2int.json"
        self._reader = their(f"readers.imgsgreader.{reader}")(
            *(str(folder / file) for file in files), MOST_NODES, MOST_TOKENS, True, True, QUIET
        )

        coco = import_module("controlimcap.driver.configs.prepare_coco_imgsg_config")
        kind = (
            "graphattn.GraphModelConfig"
            if "rgcn" in variant
            else "flatattn.NodeRoleBUTDAttnModelConfig"
        )
        config = coco.gen_common_model_cfg(their(f"models.{kind}")())
        image, nodes, decoder = map(config.subcfgs.get, ("mp_encoder", "attn_encoder", "decoder"))
        coco.gen_vanilla_encoder_cfg(image, [FEATURES, width], width)
        if "rgcn" in variant:
            coco.gen_gcn_encoder_cfg(nodes, FEATURES, width).embed_first = embed_first
        else:
            coco.gen_vanilla_encoder_cfg(nodes, [FEATURES], width)
        coco.gen_attn_decoder_cfg(decoder, len(self._reader.word2int), width)
        decoder.dim_word = decoder.attn_size = decoder.attn_input_size = width
        with patch("torch.cuda.is_available", lambda: False):
            self.model = their(f"models.{model}")(config, _logger=QUIET)

    def batch(self, examples: Tensor) -> dict[str, Any]:
        return self._collate([self._reader[index] for index in examples.tolist()])

    def take_weights(self, policy: ASG2Caption) -> None:
        """Those that fit, so that one warm-up gives every variant opinions about words."""
        sources = places(policy)
        for module_name, module in self.model.submods.items():
            for name, own in module.state_dict().items():
                place = sources.get(f"{module_name}.{name}")
                if place and place.read().shape == own.shape:
                    own.copy_(place.read() / (2 if "lstm.bias" in name else 1))

    def imported(self, data: Dataset) -> ASG2Caption:
        with tempfile.TemporaryDirectory() as scratch:
            checkpoint, words = Path(scratch, "model.th"), self._folder / "word2int.json"
            self.model.save_checkpoint(checkpoint)
            run = rlcap.import_checkpoint(
                checkpoint, vocabulary=words, data=data, out=f"{scratch}/run"
            )
            policy = Run(run).load_policy()
        assert isinstance(policy, ASG2Caption)
        return policy

    @torch.no_grad()
    def logits(self, batch: dict[str, Any]) -> Tensor:
        """[examples, time, words], along the references."""
        outputs, decoder = [], self.model.submods["decoder"].eval()
        with decoder.register_forward_hook(lambda _, __, output: outputs.append(output)):
            self.model.forward_loss(batch)
        return outputs[0].unflatten(0, (len(batch["names"]), -1))

    @torch.no_grad()
    def greedy(self, batch: dict[str, Any]) -> Tensor:
        self.model.submods["decoder"].eval()
        return self.model.validate_batch(batch)


def limited(logits: Tensor) -> Tensor:
    """Without the two tokens that we never write."""
    return logits.index_fill(-1, torch.tensor([BOS, UNK]), -torch.inf)


def spelled(actions: Tensor, end: int) -> list[list[int]]:
    """Words have the same numbers on both sides."""
    return [row[: row.index(end)] if end in row else row for row in actions.tolist()]


def mean_length(captions: list[list[int]]) -> str:
    return f"{np.mean([len(caption) for caption in captions]):.1f} words"


@torch.no_grad()
def report_agreement(peer: Peer, data: Dataset, examples: Tensor) -> None:
    policy, batch = peer.imported(data), peer.batch(examples)
    words = policy.vocabulary
    references = [[*words.encode(data.examples[i].captions[0]), words.end] for i in examples]
    actions = torch.tensor([(row + [-1] * MOST_TOKENS)[: MOST_TOKENS - 1] for row in references])
    ours = policy.score(data.batch(examples, CPU.device), torch.arange(len(examples)), actions)
    logits, targets = peer.logits(batch), torch.tensor(batch["caption_ids"]).long()[:, 1:, None]
    counted = torch.tensor(batch["caption_masks"])[:, 1:] & (targets[..., 0] != UNK)
    raw_gap, gap = (
        (scores.log_softmax(2).gather(2, targets)[..., 0] - ours)[counted].abs().max()
        for scores in (logits, limited(logits))
    )

    captions = spelled(decode(policy, data.features, examples, MOST_TOKENS, CPU), words.end)
    raw, decoder = peer.greedy(batch), peer.model.submods["decoder"]
    with decoder.log_softmax.register_forward_pre_hook(lambda _, inputs: limited(*inputs)):
        allowed = peer.greedy(batch)
    raw_share, share = (
        np.mean([a == b for a, b in zip(captions, spelled(theirs, EOS), strict=True)])
        for theirs in (raw, allowed)
    )
    print(
        f"{peer.name:33} raw {raw_gap:.1e} {raw_share:6.1%}   limited {gap:.1e} {share:6.1%}   "
        f"({len(set(map(tuple, captions)))} distinct captions, {mean_length(captions)})",
        flush=True,
    )


def learner_for(policy: ASG2Caption, data: Dataset, **settings: Any) -> Learner:
    # Their limit counts the start token.
    env = CaptionVectorEnv(data=data, vocabulary=policy.vocabulary, max_length=MOST_TOKENS - 1)
    return Learner(policy, env, rlcap.CrossEntropy(weight_decay=0, **settings), CPU, seed=0)


def warmed_up(peer: Peer, data: Dataset, steps: int) -> ASG2Caption:
    """Only words and LSTMs learn: at this rate the rest would saturate them, and takes longer."""
    policy = peer.imported(data).requires_grad_(False)
    for part in (policy.head.weight, policy.from_word, policy.attention_lstm, policy.language_lstm):
        part.requires_grad_()
    # As in their training, no token is banned, so the raw figures show what our ban changes.
    policy.vocabulary.banned = ()
    policy.head.ban.zero_()
    learner = learner_for(policy, data, steps=steps, batch_size=16, learning_rate=2e-3)
    for number in range(steps):
        learner.step(number)
    return policy


def trimmed(batch: dict[str, Any]) -> dict[str, Any]:
    """Their collate function means to do this, but measures the sum of all lengths."""
    longest = batch["caption_masks"].sum(1).max()
    return batch | {key: batch[key][:, :longest] for key in ("caption_ids", "caption_masks")}


def report_speed(peer: Peer, data: Dataset, rounds: int) -> None:
    policy = peer.imported(data)
    rate = peer.model.config.base_lr
    learner = learner_for(policy, data, steps=rounds + 1, batch_size=BATCH, learning_rate=rate)
    examples = [learner.batch_examples(number) for number in range(rounds + 1)]
    batches = list(map(peer.batch, examples))
    short_batches = list(map(trimmed, batches))

    # Decoding comes first, while both sides still have the same weights.
    written: dict[str, list[list[int]]] = {"rlcap": [], "asg2cap": []}

    def our_greedy(turn: int) -> None:
        actions = decode(policy, data.features, examples[turn], MOST_TOKENS, CPU)
        written["rlcap"] += spelled(actions, policy.vocabulary.end)

    def their_greedy(turn: int) -> None:
        written["asg2cap"] += spelled(peer.greedy(batches[turn]), EOS)

    seconds = race({"rlcap": our_greedy, "asg2cap": their_greedy}, rounds)
    print_times("greedy", seconds)
    for name, captions in written.items():
        print(f"  {name} wrote {mean_length(captions)}, at most {max(map(len, captions))}")

    peer.model.train_start()
    steps = {
        "rlcap": learner.step,
        "asg2cap": lambda turn: peer.model.train_one_batch(batches[turn], None),
        "asg2cap, trimmed": lambda turn: peer.model.train_one_batch(short_batches[turn], None),
    }
    print_times("cross-entropy", race(steps, rounds))
    masks = [batch["caption_masks"][:, 1:] for batch in short_batches]
    print(
        f"  references have {np.mean([mask.sum(1) for mask in masks]):.1f} tokens, padded to "
        f"{MOST_TOKENS - 1}, or when trimmed to {np.mean([mask.shape[1] for mask in masks]):.1f}"
    )


def print_times(task: str, seconds: dict[str, float]) -> None:
    times = (
        f"{name} {s * 1e3:.0f} ms ({s / seconds['rlcap']:.2f}x)" for name, s in seconds.items()
    )
    print(f"{task}, {BATCH} graphs: {'  '.join(times)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", type=Path, required=True, help="a checkout of asg2cap")
    parser.add_argument("--data", required=True, help="a prepared data set with graphs")
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--warm-steps", type=int, default=150)
    parser.add_argument("--graphs", type=int, default=BATCH, help="to compare; 0 skips that")
    parser.add_argument("--rounds", type=int, default=10, help="to time; 0 skips that")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    sys.path.append(str(options.peer))
    for metric in ("bleu", "cider", "meteor", "rouge"):  # Their checkout lacks these.
        sys.modules[f"eval_cap.{metric}.{metric}"] = Mock()

    source = rlcap.open_data(options.data)
    words = [*SPECIAL_WORDS, *WordVocabulary.build(source.training_captions).words]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_layout(source, folder)
        (folder / "word2int.json").write_text(json.dumps({w: i for i, w in enumerate(words)}))
        rlcap.prepare(folder, folder / "data", features=folder, box_features=folder)
        data = rlcap.open_data(folder / "data").per_graph()
        full = Peer(folder, FULL, options.width)
        warm = warmed_up(full, data, options.warm_steps)
        full.take_weights(warm)
        train, weights = data.split("train"), sum(p.numel() for p in full.model.params)
        print(f"{len(train):,} graphs, {len(words):,} tokens, {weights / 1e6:.1f}M weights")

        if options.graphs:
            print("The largest gap in log-probability, and the share of equal greedy captions:")
            examples = train[torch.randperm(len(train))[: options.graphs]]
            for variant in VARIANTS:
                for embed_first in (True, False) if "rgcn" in variant else (True,):
                    peer = Peer(folder, variant, options.width, embed_first)
                    peer.take_weights(warm)
                    report_agreement(peer, data, examples)
        if options.rounds:
            report_speed(full, data, options.rounds)


if __name__ == "__main__":
    main()
