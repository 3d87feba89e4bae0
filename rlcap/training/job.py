"""Everything that decides a training run, as typed values and as a resolved config."""

import dataclasses
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rlcap.errors import RlcapError, require_range
from rlcap.loading import load_object, read_preset, reference_to
from rlcap.modeling.policy import Policy
from rlcap.policies.imp import IMP
from rlcap.rewards.specs import TermSpec, parse_reward
from rlcap.training.spread import RaySettings
from rlcap.training.trainer import Trainer

T = TypeVar("T")

PolicyLike = str | type[Policy]
TrainerLike = Trainer | str | Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Job:
    """The fields are the keys of `rlcap train`; docs/training.md describes them."""

    data: str
    init: str | None
    policy: dict[str, Any]
    trainer: Trainer
    warm_start: Trainer | None = None
    reward: dict[str, TermSpec] = field(default_factory=dict)
    seed: int
    device: str
    precision: str
    max_length: int = 0
    min_count: int | None = None
    validate_every: int | None
    checkpoint_every: int | None
    new_words: bool = False
    tune_encoder: int = 0
    encoder_rate: float = 1e-5
    workers: int = 1
    ray: RaySettings = field(default_factory=RaySettings)

    def __post_init__(self) -> None:
        require_range("workers", self.workers, 1, whole=True)
        require_range("tune_encoder", self.tune_encoder, 0, whole=True)
        require_range("encoder_rate", self.encoder_rate, 0)
        for key, trainer in {"trainer": self.trainer, "warm_start": self.warm_start}.items():
            if trainer:
                trainer.check_job(self)
            if trainer and trainer.batch_size < self.workers:
                raise RlcapError(
                    f"{key}.batch_size={trainer.batch_size} counts the images of all workers "
                    f"together, so it cannot be below workers={self.workers}"
                )
        if unknown := self.ray.reward_actors.keys() - self.reward.keys():
            raise RlcapError(
                f"ray.reward_actors.{min(unknown)} is not a term of the reward "
                f"(there are: {', '.join(self.reward)})"
            )
        for name in ("validate_every", "checkpoint_every"):
            if getattr(self, name) is not None:
                require_range(name, getattr(self, name), 1, whole=True)

    def to_config(self) -> dict[str, Any]:
        return vars(self) | {
            "trainer": _trainer_config(self.trainer),
            "warm_start": self.warm_start and _trainer_config(self.warm_start),
            "reward": {name: spec.to_config() for name, spec in self.reward.items()},
            "ray": vars(self.ray),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Job":
        built = {
            "trainer": build_trainer(config["trainer"], "trainer"),
            "warm_start": config["warm_start"]
            and build_trainer(config["warm_start"], "warm_start"),
            "reward": config["reward"] and parse_reward(config["reward"]),
            "ray": build_ray_settings(config.get("ray")),
        }
        return cls(**{**config, **built})


def build_trainer(trainer: TrainerLike, key: str) -> Trainer:
    """From a preset's name, or from `_target_` and settings. `key` is its name in errors."""
    if isinstance(trainer, Trainer):
        return trainer
    is_name = isinstance(trainer, str)
    config = {"_target_": read_preset("trainer", str(trainer))["_target_"]} if is_name else trainer
    if not isinstance(config, Mapping) or "_target_" not in config:
        raise RlcapError(
            f"{key} is a name such as 'scst' or an object such as SCST(), not {trainer}"
        )
    settings = dict(config)
    kind = find_class(settings.pop("_target_"), Trainer)  # type: ignore[type-abstract]
    with_defaults(kind, settings, key)
    try:
        return kind(**settings)
    except RlcapError as error:
        raise RlcapError(f"{key}.{error}") from None


def build_ray_settings(settings: Mapping[str, Any] | None) -> RaySettings:
    if not isinstance(settings, Mapping | None):
        raise RlcapError(f"ray takes settings such as ray.address=HOST:PORT, not {settings!r}")
    with_defaults(RaySettings, settings or {}, "ray")
    return RaySettings(**(settings or {}))


def uses_ray(workers: int, ray: RaySettings, trainer: Trainer) -> bool:
    return workers != 1 or bool(ray.address or ray.reward_actors) or trainer.needs_ray


def find_policy(policy: PolicyLike) -> type[Policy]:
    """From a class, a reference to one, or a preset's name."""
    if is_imp(policy):
        raise RlcapError("IMP predicts scene graphs, and is no captioning policy")
    if isinstance(policy, str) and policy.isidentifier():
        policy = read_preset("policy", policy)["_target_"]
    return find_class(policy, Policy)  # type: ignore[type-abstract]


def is_imp(policy: object) -> bool:
    """It is named as a policy, but writes no text."""
    return policy in ("imp", IMP, target_of(IMP))


def find_class(target: Any, base: type[T]) -> type[T]:
    try:
        found = load_object(target) if isinstance(target, str) else target
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise RlcapError(f"cannot find {target}: {error}") from error
    if not inspect.isclass(found) or not issubclass(found, base):
        raise RlcapError(f"{target} is not a {base.__name__} class")
    return found


def with_defaults(kind: type, settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    """`settings` for the class `kind`, checked and completed with its defaults."""
    parameters = inspect.signature(kind).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    known = [p.name for p in parameters if p.name not in ("vocabulary", "feature_sizes")]
    for name in settings:
        if name not in known:
            raise RlcapError(f"{key}.{name} is not a setting (there are: {', '.join(known)})")
        if isinstance(defaults.get(name), bool) and settings[name] not in (True, False):
            raise RlcapError(f"{key}.{name} must be true or false, not {settings[name]!r}")
    named = (p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    if missing := {*named} & {*known} - {*defaults, *settings}:
        raise RlcapError(f"{key}.{min(missing)} has no default; give it a value")
    return defaults | dict(settings)


def target_of(kind: type) -> str:
    return reference_to(kind) or f"{kind.__module__}.{kind.__qualname__}"


def _trainer_config(trainer: Trainer) -> dict[str, Any]:
    return {"_target_": target_of(type(trainer)), **dataclasses.asdict(trainer)}
