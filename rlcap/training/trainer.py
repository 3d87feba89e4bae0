"""The settings that every algorithm has."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from rlcap.errors import RlcapError, require_range
from rlcap.training.critics import Critic
from rlcap.training.schedules import SCHEDULES
from rlcap.training.update import Loss, Update

if TYPE_CHECKING:
    from rlcap.training.job import Job


@dataclass(frozen=True, kw_only=True)
class Trainer(ABC):
    """An algorithm's settings, and its loss. The loop does everything else."""

    needs_warm_start: ClassVar[bool] = True
    needs_ray: ClassVar[bool] = False

    epochs: float
    """Passes over the training images, unless `steps` is given."""
    steps: int | None = None
    """The number of updates."""
    min_steps: int = 300
    """Small data gets this many updates, though that is more than `epochs`."""
    patience: int | None = None
    """Stop after this many validations in a row without a new best."""
    batch_size: int
    """Images an update."""
    samples: int
    """Captions an image."""
    accumulate: int = 1
    """Go through each batch in this many pieces. That takes less memory, for the same gradient."""
    learning_rate: float
    """AdamW's peak rate."""
    schedule: str = "trapezoid"
    weight_decay: float = 0.0
    max_gradient_norm: float = 1.0
    fixed_shapes: bool = False
    """Step every caption to the length limit, so that a GPU can replay one CUDA graph."""

    def __new__(cls, **given: Any) -> Self:
        trainer = super().__new__(cls)
        vars(trainer)["_given"] = frozenset(given)
        return trainer

    def __post_init__(self) -> None:
        for name, least in {"steps": 0, "patience": 1}.items():
            if getattr(self, name) is not None:
                require_range(name, getattr(self, name), least, whole=True)
        require_range("min_steps", self.min_steps, 0, whole=True)
        for name in ("batch_size", "samples", "accumulate"):
            require_range(name, getattr(self, name), 1, whole=True)
        for name in ("epochs", "learning_rate", "weight_decay"):
            require_range(name, getattr(self, name), 0)
        require_range("max_gradient_norm", self.max_gradient_norm, 1e-6)
        if self.steps is not None and self.patience is not None:
            raise RlcapError(
                f"steps={self.steps} means exactly that many updates, so patience={self.patience} "
                "cannot stop it early; set the length with epochs"
            )
        if self.accumulate > self.batch_size:
            raise RlcapError(
                f"accumulate={self.accumulate} splits a batch into more pieces than its "
                f"batch_size={self.batch_size} images; batch_size is that of the whole update"
            )
        if self.schedule not in list(SCHEDULES):
            raise RlcapError(f"schedule is one of {', '.join(SCHEDULES)}, not {self.schedule!r}")

    @property
    def given(self) -> frozenset[str]:
        """The settings that were named, and not left to their defaults."""
        return vars(self)["_given"]

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """With a policy's own defaults in place of the trainer's."""
        taken = {name: value for name, value in defaults.items() if name not in self.given}
        if "batch_size" in taken:
            taken["batch_size"] = max(taken["batch_size"], self.accumulate)
        return replace(self, **taken)

    @property
    def needs_references(self) -> bool:
        """Whether `loss` reads them itself, whatever the reward."""
        return False

    @property
    def updates_per_batch(self) -> int:
        return 1

    @property
    def needs_start(self) -> bool:
        """Whether `loss` compares the policy with `update.start`."""
        return False

    def check_job(self, job: "Job") -> None:
        """Refuse a job that this trainer cannot do, before anything is written."""
        if self.fixed_shapes and job.ray.reward_actors:  # Two pieces would share one recording.
            raise RlcapError("fixed_shapes does not work with ray.reward_actors; leave one out")

    def total_steps(self, images: int) -> int:
        if self.steps is not None:
            return self.steps
        batches = math.ceil(self.epochs * images / self.batch_size)
        return max(batches * self.updates_per_batch, self.min_steps)

    def held_steps(self, total_steps: int) -> int:
        """The updates at the start that leave the policy as it is."""
        return 0

    def build_critic(self, width: int, max_length: int) -> Critic | None:
        """A model that learns beside the policy, from its outputs of this `width`."""
        return None

    @abstractmethod
    def loss(self, update: Update) -> Loss:
        """What to descend on."""
