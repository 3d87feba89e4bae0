"""An actor with its own policy, environment and rewards, which takes part of every batch."""

import logging
import os
import socket
import time
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import ray
import torch
import torch.distributed as dist
from torch import Tensor

from rlcap.allocator import keep_freed_memory
from rlcap.cluster.luggage import UserCode, unpack
from rlcap.cluster.reward_pool import Pool, PooledTerm
from rlcap.cluster.turns import Turns
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.learner import Learner
from rlcap.training.record import Record
from rlcap.training.update import Update

logger = logging.getLogger(__name__)

_PATIENCE = timedelta(seconds=120)  # All workers have their gradients before any waits.
_OVERLAPPED = 2


class Descent(NamedTuple):
    gradient_norm: float
    communication_seconds: float
    cpu_seconds: float


class Worker:
    """Tensors cross between processes as NumPy arrays, which Ray moves many times faster."""

    def __init__(self, code: UserCode, threads: int) -> None:
        code.install()
        keep_freed_memory()
        torch.set_num_threads(threads)
        self._code = code
        # NCCL then raises when a peer is lost, where it would end this process too.
        os.environ.setdefault("TORCH_NCCL_BLOCKING_WAIT", "1")

    def build(self, luggage: bytes, pools: Sequence[Pool]) -> None:
        given, turns = unpack(luggage), Turns(_OVERLAPPED)
        hardware = Hardware.choose(given["device"], given["precision"])
        policy = given["policy"].to(hardware.device)
        reward = {name: self._code.relocate(spec) for name, spec in given["reward"].items()}
        for pool in pools:
            term = PooledTerm(pool, turns.give_way)
            reward[pool.name] = replace(reward[pool.name], elsewhere=term)
        env = CaptionVectorEnv(
            1, given["data"], reward, "train", policy.vocabulary, given["length"], hardware.device
        )
        kind = partial(_OverlappingLearner, turns) if pools else Learner
        self._learner = kind(policy, env, given["trainer"], hardware, given["seed"])
        self._pieces_at_once = _OVERLAPPED if pools else 1
        if self._learner.start:
            self._learner.start.load_state_dict(given["start"])

    def checkpoint(self) -> Any:
        return to_arrays(vars(self._learner.checkpoint({})))

    def restore(self, checkpoint: Any) -> None:
        self._learner.restore(Checkpoint(**to_tensors(checkpoint)))

    def host_meeting(self) -> tuple[str, int]:
        """Open a store for `join`, on this node's own address and no other."""
        host = ray.util.get_node_ip_address()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, 0), family=family)
        port = listener.getsockname()[1]
        self._hosted = dist.TCPStore(
            host, port, None, True, _PATIENCE, False, master_listen_fd=listener.detach()
        )
        return host, port

    def join(self, backend: str, meeting: str | tuple[str, int], rank: int, size: int) -> bool:
        """`meeting` is a file on a machine that all workers share, or a store's address."""
        self._leave()
        try:
            store: dist.Store
            if isinstance(meeting, str):
                store = dist.FileStore(meeting, size)
            else:
                store = dist.TCPStore(*meeting, timeout=_PATIENCE)
            dist.init_process_group(backend, None, _PATIENCE, size, rank, store)
        except RuntimeError as error:
            logger.warning(f"This worker could not reach the others: {error}")
            return False
        return True

    def gather(self, number: int, rows: range, pieces: int, memory: Any) -> tuple[Any, list[bool]]:
        """The record of these rows, and which weights they gave a gradient."""
        self._cpu_started = time.process_time()
        self._learner.memory = to_tensors(memory)
        record = self._learner.gather(number, rows, pieces * self._pieces_at_once)
        has_gradient = [weight.grad is not None for weight in self._learner.optimizer.weights]
        return to_arrays(vars(record)), has_gradient

    def descend(self, number: int, total: float, tokens: int, summed: list[bool]) -> Descent | None:
        """Sum all workers' gradients and take the step. None says that a peer was lost first."""
        optimizer, started = self._learner.optimizer, time.perf_counter()
        try:
            _sum_gradients(list(compress(optimizer.weights, summed)))
        except RuntimeError as error:
            logger.warning(f"This worker could not sum its gradients with the others': {error}")
            self._leave()  # That frees any peer that waits for this worker.
            return None
        seconds = time.perf_counter() - started
        norm = optimizer.descend(total, tokens, number)
        return Descent(norm, seconds, time.process_time() - self._cpu_started)

    def caption(self, examples: list[int]) -> Any:
        return to_arrays(self._learner.caption(torch.tensor(examples))._asdict())

    def _leave(self) -> None:
        if dist.is_initialized():
            dist.destroy_process_group()
        # Groups meet under this number, which a failed attempt leaves higher than a newcomer's.
        dist.distributed_c10d._world.group_count = 0


def _sum_gradients(weights: Sequence[Tensor]) -> None:
    if not weights:  # A critic's warm-up, in an update that reuses its rollout.
        return
    flat = torch.cat([(0 * w.data if w.grad is None else w.grad).flatten() for w in weights])
    dist.all_reduce(flat)
    for weight, gradient in zip(weights, flat.split([w.numel() for w in weights]), strict=True):
        weight.grad = gradient.view_as(weight).to(weight.dtype)


class _OverlappingLearner(Learner):
    """Samples the next piece of a batch while a pool computes the rewards of the last."""

    def __init__(self, turns: Turns, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._turns = turns

    def work_through(self, pieces: list[Update]) -> Iterator[Record]:
        while pieces:
            own = [replace(piece, env=copy(self.env)) for piece in pieces[:_OVERLAPPED]]
            del pieces[:_OVERLAPPED]
            yield from self._turns.run([partial(self.differentiate, piece) for piece in own])


def to_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: to_arrays(item) for key, item in value.items()}
    return value.detach().cpu().numpy() if isinstance(value, Tensor) else value


def to_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: to_tensors(item) for key, item in value.items()}
    return torch.tensor(value) if isinstance(value, np.ndarray) else value
