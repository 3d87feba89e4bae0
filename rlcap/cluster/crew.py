"""The workers that are alive, and keeping them in step as they come and go."""

import logging
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import ray

from rlcap.cluster.errors import after_losing, plain_errors
from rlcap.cluster.reward_pool import Pool, RewardActor
from rlcap.cluster.site import Site
from rlcap.cluster.worker import Worker
from rlcap.errors import RlcapError
from rlcap.training.job import Job

logger = logging.getLogger(__name__)

_SECONDS_TO_BE_PLACED = 300
_SPARE_ATTEMPTS = 3


class Crew:
    """A lost worker's share goes to the others at once, and its replacement joins when ready."""

    def __init__(self, site: Site, job: Job, luggage: bytes, checkpoint: Any) -> None:
        self._site, self._size, self._luggage = site, job.workers, ray.put(luggage)
        stored, pooled = [ray.put(site.code), self._luggage], job.ray.reward_actors.items()
        self._pools = [
            Pool(name, [RewardActor.remote() for _ in range(count)], stored)  # type: ignore[attr-defined]
            for name, count in pooled
        ]
        self.members: list[Any] = []
        """The workers that hold the current weights."""
        self._joining: dict[Any, Any] = {}
        """The others, each with a task that ends when it is ready for them."""
        self._is_connected = False
        self._first_checkpoint = ray.put(checkpoint)

    def start(self) -> None:
        placed = [self._hire() for _ in range(self._size)]
        placed += [actor.__ray_ready__.remote() for pool in self._pools for actor in pool.actors]
        if ray.wait(placed, num_returns=len(placed), timeout=_SECONDS_TO_BE_PLACED)[1]:
            raise RlcapError(
                f"Ray found no room for every worker in {_SECONDS_TO_BE_PLACED} s; "
                "other jobs may hold the cluster's GPUs or CPUs"
            )
        ray.wait(list(self._joining.values()), num_returns=self._size)
        self._admit(lambda: self._first_checkpoint)
        del self._first_checkpoint

    def attempts(self, what: str) -> Iterator[None]:
        """Yields each time the members are connected and ready for another try."""
        for _ in range(self._size + _SPARE_ATTEMPTS):
            if self.members:
                self._admit(self.checkpoint)
            if not self.members:
                break
            if self._is_connected or self._connect():
                yield
        if len(self.members) == self._size:
            raise RlcapError(
                f"the workers could not work together on {what}; see their messages, and on a "
                "cluster set GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME on every node"
            )
        raise RlcapError(after_losing(f"too many workers were lost during {what}"))

    def ask(self, tasks: dict[Any, Any]) -> list[Any]:
        """Each worker's answer to its task, or None where it was lost."""
        answers = []
        for worker, task in tasks.items():
            try:
                with plain_errors():
                    answers.append(ray.get(task))
            except ray.exceptions.RayTaskError:
                raise
            except ray.exceptions.RayError as error:
                self._replace(worker, error)
                answers.append(None)
        return answers

    def checkpoint(self) -> Any:
        while self.members:
            if answer := self.ask({self.members[0]: self.members[0].checkpoint.remote()})[0]:
                return answer
        return None

    def note_broken_exchange(self, in_step: list[Any]) -> None:
        """If only some members took an update, the others get their weights."""
        self._is_connected = False
        for worker in [one for one in self.members if in_step and one not in in_step]:
            self.members.remove(worker)
            self._joining[worker] = ray.put(None)

    def dismiss(self) -> None:
        pooled = (actor for pool in self._pools for actor in pool.actors)
        for actor in [*self.members, *self._joining, *pooled]:
            ray.kill(actor)

    def _hire(self) -> Any:
        """Returns a task that ends once Ray has placed the new worker."""
        resources = {"num_cpus": self._site.cpus, "num_gpus": self._site.gpus}
        worker: Any = (
            ray.remote(Worker).options(**resources).remote(self._site.code, self._site.cpus)
        )
        placed = worker.__ray_ready__.remote()
        self._joining[worker] = worker.build.remote(self._luggage, self._pools)
        return placed

    def _replace(self, worker: Any, error: Exception) -> None:
        self._joining.pop(worker, None)
        self.members = [member for member in self.members if member is not worker]
        self._is_connected = False
        logger.warning(
            f"A worker was lost ({type(error).__name__}). The other {len(self.members)} take its "
            "share until Ray has room for a new one."
        )
        ray.kill(worker)
        self._hire()

    def _admit(self, current: Callable[[], Any]) -> None:
        ready = {w: task for w, task in self._joining.items() if ray.wait([task], timeout=0)[0]}
        self.ask(ready)
        ready = {worker: task for worker, task in ready.items() if worker in self._joining}
        if ready and (checkpoint := current()):
            self.ask({worker: worker.restore.remote(checkpoint) for worker in ready})
            self.members += [worker for worker in ready if self._joining.pop(worker, None)]
            self._is_connected = False

    def _connect(self) -> bool:
        members, folder = list(self.members), self._site.shared_folder
        if folder:
            meeting = str(folder / uuid.uuid4().hex)
        elif not (meeting := self.ask({members[0]: members[0].host_meeting.remote()})[0]):
            return False
        tasks = {
            worker: worker.join.remote(self._site.backend, meeting, rank, len(members))
            for rank, worker in enumerate(members)
        }
        self._is_connected = all(self.ask(tasks))
        return self._is_connected
