"""Users' mistakes that happen in other processes."""

from collections.abc import Iterator
from contextlib import contextmanager

import ray

from rlcap.errors import RlcapError


@contextmanager
def plain_errors(if_an_actor_died: str | None = None) -> Iterator[None]:
    """Raise an actor's `RlcapError` as it would be raised in one process."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, RlcapError):
            raise RlcapError(*error.cause.args) from error
        raise
    except ray.exceptions.RayActorError as error:
        if if_an_actor_died:
            raise RlcapError(if_an_actor_died) from error
        raise


def after_losing(what: str) -> str:
    return (
        f"{what}, perhaps for want of memory or because a reward crashes Python; "
        "resume= goes on from the run's last checkpoint"
    )
