"""Opening one run, or several as an ensemble."""

import os
from collections.abc import Sequence

import torch

from rlcap.data.features import Features
from rlcap.errors import RlcapError
from rlcap.folders import PathLike
from rlcap.modeling.ensemble import Ensemble
from rlcap.modeling.policy import Policy
from rlcap.training.graph_run import open_run
from rlcap.training.job import PolicyLike
from rlcap.training.run import Run

EnsembleLike = PathLike | Sequence[PathLike] | None


def open_runs(run: PathLike, ensemble: EnsembleLike, policy: PolicyLike | None) -> list[Run]:
    others = [ensemble] if isinstance(ensemble, str | os.PathLike) else ensemble or []
    first, *rest = runs = [open_run(folder, policy) for folder in (run, *others)]
    for other in rest:
        if other.vocabulary != first.vocabulary:
            raise RlcapError(
                f"an ensemble needs one vocabulary, but {first.folder} ({len(first.vocabulary):,} "
                f"actions) and {other.folder} ({len(other.vocabulary):,}) have different ones; "
                "train its members on the same captions, with the same min_count"
            )
    return runs


def load_policies(runs: Sequence[Run], checkpoint: str, device: torch.device) -> list[Policy]:
    return [run.load_policy(checkpoint).to(device) for run in runs]


def as_one(policies: Sequence[Policy], features: Sequence[Features]) -> Policy:
    return policies[0] if len(policies) == 1 else Ensemble(policies, features)
