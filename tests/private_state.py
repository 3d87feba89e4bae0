"""A plugin that keeps tests, and the processes they start, out of the user's state directory."""

import tempfile

import pytest


def pytest_configure(config):
    scratch, patch = tempfile.TemporaryDirectory(prefix="rlcap-state-"), pytest.MonkeyPatch()
    patch.setenv("XDG_STATE_HOME", scratch.name)
    config.add_cleanup(scratch.cleanup)
    config.add_cleanup(patch.undo)
