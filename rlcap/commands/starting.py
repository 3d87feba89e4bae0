"""What a captioner's run starts with: what was asked for, else that of `init=`, else the usual."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from rlcap.commands.request import Request
from rlcap.data.dataset import SIGNS, Dataset
from rlcap.data.store import open_data
from rlcap.envs import CaptionVectorEnv
from rlcap.envs.batched import natural_length
from rlcap.errors import RlcapError
from rlcap.modeling.policy import Policy
from rlcap.modeling.tuned_encoder import TunedEncoder
from rlcap.text.vocabulary import Vocabulary
from rlcap.training.job import Job, find_policy, target_of, with_defaults
from rlcap.training.run import Run
from rlcap.training.trainer import Trainer
from rlcap.training.transfer import vocabulary_for, widen

logger = logging.getLogger(__name__)


def choose_policy(request: Request) -> tuple[type[Policy], dict[str, Any]]:
    policy, given, parent = request.policy, request.policy_settings, request.parent
    kind = parent.policy_class() if parent else find_policy(policy or "nic")
    if parent:
        if policy and (named := find_policy(policy)) is not kind:
            raise RlcapError(
                f"{parent.folder} holds a {parent.policy_target}, not a {target_of(named)}"
            )
        kept = parent.policy_settings
        # A revision belongs to its model.
        is_other = given.get("model", kept.get("model")) != kept.get("model")
        given = {k: v for k, v in kept.items() if k != "revision" or not is_other} | dict(given)
    settings = kind.settle(with_defaults(kind, given, "policy"))
    for name in kind.weights_depend_on if parent else ():
        if settings[name] != kept[name]:
            logger.warning(f"The weights of init= were trained with policy.{name}={kept[name]}.")
    return kind, settings


def choose_tuning(request: Request, kind: type[Policy]) -> tuple[int, float]:
    """How many of the image encoder's blocks learn, and at what rate."""
    blocks, rate, parent = request.tune_encoder, request.encoder_rate, request.parent
    if blocks and kind.is_pretrained:
        raise RlcapError(
            f"{kind.__name__} keeps its own image encoder frozen; leave out tune_encoder"
        )
    if parent and parent.tuned_blocks:
        if blocks not in (None, parent.tuned_blocks):
            raise RlcapError(
                f"{parent.folder} has an encoder with tune_encoder={parent.tuned_blocks}, which "
                "cannot change; encoder_rate=0 holds it still"
            )
        return parent.tuned_blocks, parent.encoder_rate if rate is None else rate
    if rate is not None and not blocks:
        raise RlcapError("encoder_rate goes with tune_encoder, the number of blocks to train")
    return blocks or 0, Job.encoder_rate if rate is None else rate


def choose_trainers(
    request: Request, kind: type[Policy], settings: Mapping[str, Any]
) -> tuple[Trainer, Trainer | None]:
    """The trainer, and the warm start if one is due."""
    defaults, warm_start = kind.trainer_defaults(settings), request.warm_start
    trainer = request.trainer.with_defaults(defaults)
    if not kind.has_fixed_shapes and any(one and one.fixed_shapes for one in (trainer, warm_start)):
        raise RlcapError(f"{kind.__name__}'s shapes vary with its input; leave out fixed_shapes")
    if not warm_start or request.parent or not trainer.needs_warm_start:
        return trainer, None
    is_wanted = warm_start.given or not kind.is_pretrained
    return trainer, warm_start.with_defaults(defaults) if is_wanted else None


def choose_data(request: Request, kind: type[Policy]) -> Dataset:
    if request.parent:
        data = request.parent.open_data(request.data)
    else:
        data = open_data(SIGNS if request.data is None and kind.reads_text else request.data)
    if data.features.graphs and not kind.needs_graphs:  # The run could not say so again.
        raise RlcapError(f"{kind.__name__} reads no graphs; give it the data without per_graph()")
    return data


def choose_vocabulary(
    request: Request, kind: type[Policy], settings: dict[str, Any], data: Dataset
) -> tuple[Vocabulary, int | None]:
    """The vocabulary, and the `min_count` behind it."""
    parent, new_words, min_count = request.parent, request.new_words, request.min_count
    if vocabulary := kind.own_vocabulary(settings):
        if new_words or min_count is not None:
            raise RlcapError(
                f"{kind.__name__} brings its vocabulary; leave out min_count and new_words"
            )
        return vocabulary, None
    if parent:
        kept = parent.config.get("min_count")
        if not new_words and min_count not in (None, kept):
            raise RlcapError(
                f"init= keeps the vocabulary of {parent.folder}, so min_count cannot change"
            )
        min_count = kept if min_count is None else min_count
    counted = kind.examples_of(data) if kind.reads_text else data
    known = parent.vocabulary if parent else None
    return vocabulary_for(counted, kind.reads_text, known, new_words, min_count), min_count


def choose_max_length(request: Request, data: Dataset, vocabulary: Vocabulary) -> int | None:
    """None leaves it to the environment."""
    parent = request.parent
    if not parent or request.max_length is not None:
        return request.max_length
    if data.has_captions and data.fingerprint != parent.data_fingerprint:
        return max(parent.max_length, natural_length(data, vocabulary))
    return parent.max_length


def first_policy(job: Job, kind: type[Policy], data: Dataset, env: CaptionVectorEnv) -> Policy:
    torch.manual_seed(job.seed)
    settings = {name: value for name, value in job.policy.items() if name != "_target_"}
    build = partial(kind, env.vocabulary, data.features.sizes, **settings)
    policy, encoder = build(), None
    if job.tune_encoder:
        encoder = TunedEncoder(data.encoder, job.tune_encoder, job.encoder_rate)
    if job.init:
        parent = Run(job.init)
        checkpoint = parent.read_checkpoint("best")
        if parent.words and len(env.vocabulary) > len(parent.words):
            (untrained := build()).calibrate(data)
            checkpoint = widen(checkpoint, len(parent.words), untrained)
        policy.image_encoder = encoder if parent.tuned_blocks else None
        checkpoint.load_into(policy, parent.checkpoint_path("best"))
        if not parent.data_traits.describe(data):
            policy.transfer_to(data)
    else:
        policy.to(env.device if kind.is_pretrained else "cpu").calibrate(data)
    policy.image_encoder = encoder
    return policy.to(env.device)
