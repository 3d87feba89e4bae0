"""The stages of `rlcap train` that every kind of run goes through."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Self

from rlcap.commands.request import Request
from rlcap.data.dataset import Dataset
from rlcap.policies.imp_inputs import Labels
from rlcap.text.vocabulary import Vocabulary
from rlcap.training.durable import SaveError
from rlcap.training.interrupts import prompt_interrupts
from rlcap.training.job import Job
from rlcap.training.locking import resume_command
from rlcap.training.outcome import Outcome
from rlcap.training.run import Run

logger = logging.getLogger(__name__)


class Training(ABC):
    """A job with its data and model. Making one writes nothing, and refuses what cannot work."""

    job: Job
    data: Dataset
    vocabulary: Vocabulary | Labels

    @classmethod
    @abstractmethod
    def new(cls, request: Request) -> Self: ...

    @classmethod
    @abstractmethod
    def resumed(cls, run: Any, job: Job, data: Dataset) -> Self: ...

    def computing(self) -> AbstractContextManager[None]:
        """Holds any other processes that `carry_out` needs."""
        return nullcontext()

    @abstractmethod
    def carry_out(self, run: Run) -> Outcome:
        """Train to the end, from wherever `run` stands. The caller holds its lock."""


@contextmanager
def resumable(run: Run) -> Iterator[None]:
    """Whatever stops the run from outside also tells how to continue it."""
    command = resume_command(run.folder)
    if run.has_reward_from_python:
        command = f"rlcap.resume({str(run.folder)!r}, reward=...)"
    try:
        with prompt_interrupts():
            yield
    except SaveError as error:
        raise SaveError(
            f"{error}. What was saved before is whole; once there is room, continue with: {command}"
        ) from error
    except KeyboardInterrupt:
        with suppress(OSError):  # Ctrl-C also ends `| tee`.
            logger.warning(f"Interrupted. Continue with: {command}")
        raise
