"""Ray for the length of a job: its resources, checked, and the learners that use them."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import ray
import torch

from rlcap.cluster.launcher import connected
from rlcap.cluster.luggage import UserCode
from rlcap.errors import RlcapError
from rlcap.training.job import Job


@dataclass(frozen=True)
class Site:
    code: UserCode
    cpus: int
    gpus: float
    """Both for each worker. Without GPUs it is 0."""
    shared_folder: Path | None
    """One that every worker sees, if all are on this machine."""

    @property
    def backend(self) -> str:
        return "nccl" if self.gpus == 1 else "gloo"  # NCCL refuses two processes on one GPU.


@contextmanager
def open_site(job: Job) -> Iterator[Site]:
    """Refuse at once what Ray would wait for without end."""
    settings, pooled = job.ray, sum(job.ray.reward_actors.values())
    is_local = not (settings.address or ray.is_initialized())
    cpus = settings.cpus_per_worker or max(is_local * torch.get_num_threads() // job.workers, 1)
    gpus_here = torch.cuda.device_count() if job.device != "cpu" else 0
    if is_local:
        _gpus_a_worker(job, gpus_here, "this machine")
    with (
        connected(settings.address, job.workers * cpus + pooled, gpus_here) as started_here,
        tempfile.TemporaryDirectory(prefix="rlcap-") as folder,
    ):
        alive = [node for node in ray.nodes() if node["Alive"]]
        nodes = [node["Resources"] for node in alive]
        gpus = _gpus_a_worker(job, int(sum(node.get("GPU", 0) for node in nodes)), "the cluster")
        places = sum(
            min(
                node.get("CPU", 0) // cpus,
                node.get("GPU", 0) * _sharers(gpus) if gpus else math.inf,
            )
            for node in nodes
        )
        all_cpus = sum(node.get("CPU", 0) for node in nodes)
        if places < job.workers or job.workers * cpus + pooled > all_cpus:
            raise RlcapError(
                f"workers={job.workers} with {cpus} CPUs each and {pooled} reward actors do not "
                f"fit on the cluster's {len(nodes)} nodes, which have {all_cpus:g} CPUs in all"
            )
        code = UserCode.collect(os.environ.get("HOME") if started_here else None)
        # PyTorch's network store asks DNS about every peer, which a run on loopback must not do.
        on_loopback = all(node["NodeManagerAddress"].startswith(("127.", "::1")) for node in alive)
        yield Site(code, cpus, gpus, Path(folder) if on_loopback else None)


def _gpus_a_worker(job: Job, present: int, where: str) -> float:
    if job.device == "cpu" or (job.device == "auto" and not present):
        return 0
    share = job.ray.gpus_per_worker
    needed = math.ceil(job.workers / _sharers(share))
    if needed > present:
        raise RlcapError(
            f"workers={job.workers} with ray.gpus_per_worker={share:g} needs {needed} GPUs, and "
            f"{where} has {present}; lower either, or set device=cpu"
        )
    return share


def _sharers(share: float) -> int:
    """How many workers fit on one GPU."""
    return math.floor(1 / share + 1e-9)
