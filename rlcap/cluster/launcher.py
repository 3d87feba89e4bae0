"""The one place that starts or joins Ray.

Left to itself, a local Ray asks cloud-metadata addresses where it is, looks up a route to a public
server, listens on every interface and reports its use. Each setting here stops one of those.
"""

import logging
import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import ray
from ray._private import ray_constants

from rlcap.errors import RlcapError

_UNREPORTED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
}
_ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),  # lo, or lo0 on a Mac.
    "NCCL_SOCKET_IFNAME": socket.if_indextoname(1),
    "RAY_worker_niceness": "0",  # At Ray's default, any other busy program starves the workers.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Ray keeps the first token that a process meets.
}


@contextmanager
def local_settings() -> Iterator[dict[str, str]]:
    """Settings under which Ray stays on this machine. Ray's own processes must be started
    inside `patch.dict(os.environ, ...)` of what this yields: a scratch home."""
    token = {"RAY_AUTH_TOKEN": own} if (own := os.environ.get("RAY_AUTH_TOKEN")) else {}
    with (
        tempfile.TemporaryDirectory(prefix="rlcap-home-", ignore_cleanup_errors=True) as home,
        patch.dict(os.environ, _UNREPORTED | _ON_LOOPBACK | token),
        # Ray read this one's variable when it was imported.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        # Where this file exists, Ray does not ask which cloud it is on.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
        yield {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def connected(address: str | None, cpus: int, gpus: int) -> Iterator[bool]:
    """Use the caller's own Ray, join the one at `address`, or start one with these resources.

    Yields whether it was started here. Its workers then have a scratch `HOME`.
    """
    if ray.is_initialized():
        yield False
    elif address:
        with patch.dict(os.environ, _UNREPORTED), _own_connection():
            try:
                ray.init(address, logging_level=logging.ERROR)
            except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise RlcapError(
                    f"cannot join the Ray cluster at {address} ({error}); "
                    "give another ray.address, or ray.address=null for this machine"
                ) from error
            yield False
    else:
        with local_settings() as scratch_home, _own_connection():
            with patch.dict(os.environ, scratch_home):
                ray.init(
                    "local",
                    num_cpus=cpus,
                    num_gpus=gpus,
                    resources={"TPU": 0},
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                )
            yield True


@contextmanager
def _own_connection() -> Iterator[None]:
    try:
        # Under `uv run`, Ray would copy the working folder and install every package again.
        with patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
            yield
    finally:
        ray.shutdown(wait_for_processes=True)
