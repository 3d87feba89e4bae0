"""The policy that a run starts with: a new one, or that of `init=`."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from rlcap.data.dataset import Dataset
from rlcap.envs import CaptionVectorEnv
from rlcap.errors import RlcapError
from rlcap.modeling.policy import Policy
from rlcap.modeling.tuned_encoder import TunedEncoder
from rlcap.training.job import (
    Job,
    PolicyLike,
    find_policy,
    target_of,
    with_defaults,
)
from rlcap.training.run import Run
from rlcap.training.transfer import widen

logger = logging.getLogger(__name__)


def choose_policy(
    policy: PolicyLike | None, given: Mapping[str, Any], parent: Run | None
) -> tuple[type[Policy], dict[str, Any]]:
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


def blocks_to_tune(asked: int | None, kind: type[Policy], parent: Run | None) -> int:
    if asked and kind.is_pretrained:
        raise RlcapError(
            f"{kind.__name__} keeps its own image encoder frozen; leave out tune_encoder"
        )
    if not parent or not parent.tuned_blocks:
        return asked or 0
    if asked not in (None, parent.tuned_blocks):
        raise RlcapError(
            f"{parent.folder} has an encoder with tune_encoder={parent.tuned_blocks}, which cannot "
            "change; encoder_rate=0 holds it still"
        )
    return parent.tuned_blocks


def first_policy(job: Job, kind: type[Policy], data: Dataset, env: CaptionVectorEnv) -> Policy:
    torch.manual_seed(job.seed)
    settings = {name: value for name, value in job.policy.items() if name != "_target_"}
    build = partial(kind, env.vocabulary, data.features.sizes, **settings)
    policy, encoder = build(), None
    if job.tune_encoder:
        encoder = TunedEncoder(data.encoder, job.tune_encoder, job.encoder_rate)
    if job.init:
        parent = Run(job.init, kind)
        checkpoint = parent.read_checkpoint("best")
        if len(env.vocabulary) > len(parent.vocabulary):
            (untrained := build()).calibrate(data)
            checkpoint = widen(checkpoint, len(parent.vocabulary), untrained)
        policy.image_encoder = encoder if parent.tuned_blocks else None
        checkpoint.load_into(policy, parent.checkpoint_path("best"))
        if data.fingerprint != parent.data_fingerprint:
            policy.transfer_to(data)
    else:
        policy.to(env.device if kind.is_pretrained else "cpu").calibrate(data)
    policy.image_encoder = encoder
    return policy.to(env.device)
