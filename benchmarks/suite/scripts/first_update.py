"""Trainers that end `rlcap train` when its first update is done."""

import os

import rlcap
from rlcap.training.update import Loss, Update


class _Once:
    def loss(self, update: Update) -> Loss:
        if update.progress:
            os._exit(0)  # An orderly end would validate and save, and that would be timed.
        return super().loss(update)


class CrossEntropy(_Once, rlcap.CrossEntropy):
    pass


class SCST(_Once, rlcap.SCST):
    pass
