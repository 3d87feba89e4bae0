"""How a job is spread over Ray's workers. Nothing here imports Ray."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rlcap.errors import RlcapError, require_range


@dataclass(frozen=True, kw_only=True)
class RaySettings:
    address: str | None = None
    """Of a cluster to join. Without one, Ray starts on this machine and stays on loopback."""
    gpus_per_worker: float = 1.0
    """Below 1, workers share a GPU."""
    cpus_per_worker: int | None = None
    """By default an equal share of this machine's threads, or 1 on a cluster."""
    reward_actors: Mapping[str, int] = field(default_factory=dict)
    """For each slow term of the reward, the number of processes that compute it."""

    def __post_init__(self) -> None:
        require_range("ray.gpus_per_worker", self.gpus_per_worker, 0.01)
        if self.gpus_per_worker > 1:
            raise RlcapError(
                f"a worker uses one GPU, not ray.gpus_per_worker={self.gpus_per_worker}; "
                "for more GPUs, raise workers"
            )
        if self.cpus_per_worker is not None:
            require_range("ray.cpus_per_worker", self.cpus_per_worker, 1, whole=True)
        if not isinstance(self.address, str | None) or self.address in ("", "local"):
            raise RlcapError(f"ray.address is HOST:PORT or auto, not {self.address!r}")
        if not isinstance(self.reward_actors, Mapping):
            raise RlcapError("name the term that gets actors, as in +ray.reward_actors.NAME=4")
        for name, count in self.reward_actors.items():
            require_range(f"ray.reward_actors.{name}", count, 1, whole=True)
