"""The one training loop: stepping, validation, checkpoints and logging."""

import logging
import time
from contextlib import closing
from dataclasses import asdict

from tqdm import tqdm

from rlcap.training.base_learner import BaseLearner
from rlcap.training.board import Board
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.interrupts import deferred_interrupts
from rlcap.training.job import Job
from rlcap.training.outcome import Outcome, Progress
from rlcap.training.record import Record
from rlcap.training.run import Run
from rlcap.training.validation import SHOWN

logger = logging.getLogger(__name__)

_HEADLINES = ("reward", "CIDEr", "VQA", "PredCls_R@50")
_PLOT_EVERY = 10
_UPDATES_TO_VARY = 30


class Loop:
    """Carries a run from its last checkpoint, or from the policy as given, to its end."""

    def __init__(self, run: Run, job: Job, learner: BaseLearner) -> None:
        self._run, self._learner = run, learner
        self._validator = learner.validator()
        self._name = type(job.trainer).__name__
        total = self._learner.total_steps
        self._validate_every = job.validate_every or min(max(-(-total // 6), 50), 2000)
        self._checkpoint_every = job.checkpoint_every or min(self._validate_every, 500)
        self._has_varied: dict[str, bool] = {}

    def train(self) -> Outcome:
        learner, saved = self._learner, None
        if self._run.checkpoint_path("last").exists():
            checkpoint = self._run.load_weights(learner.policy, "last")
            learner.restore(checkpoint)
            if learner.start:
                Checkpoint.load(self._run.start_path).load_into(learner.start, self._run.start_path)
            saved = Progress(**checkpoint.progress)
        first_step = saved.step + 1 if saved else 0
        examples = learner.data.split("val")[:SHOWN].tolist()
        self._board = Board(self._run.folder, first_step, learner.data, examples)
        with closing(self._board), closing(learner), deferred_interrupts() as interrupts:
            progress = saved or self._begin()
            self._continue(progress, interrupts)
        if interrupts:  # One that came during the last save must still stop what would follow.
            raise KeyboardInterrupt
        if progress.last["reward"] < progress.before["reward"]:
            logger.warning(
                f"{self._name} ended below the model it started from: validation reward "
                f"{progress.last['reward']:.4f} against {progress.before['reward']:.4f}. "
                f"The best checkpoint is from update {progress.best_step}."
            )
        return Outcome(**vars(progress), run=self._run.folder)

    def _begin(self) -> Progress:
        """The model as it starts is the one to beat."""
        figures = self._validate(0)
        progress = Progress(step=0, before=figures, best=figures, best_step=0, last=figures)
        if start := self._learner.start:
            Checkpoint(start.state_dict(), {}).save(self._run.start_path, start)
        self._save("best", progress)
        self._save("last", progress)
        return progress

    def _continue(self, progress: Progress, interrupts: list[int]) -> None:
        total, first = self._learner.total_steps, progress.step
        with tqdm(desc=self._name, initial=first, total=total, unit="update", disable=None) as bar:
            for step in range(first + 1, total + 1):
                if self._is_out_of_patience(progress):
                    logger.info(f"{self._name} stops early: no gain since {progress.best_step}.")
                    break
                started, cpu_started = time.perf_counter(), time.process_time()
                record = self._learner.step(step - 1)
                record.curves["train/seconds_per_update"] = time.perf_counter() - started
                record.curves["train/cpu_seconds_per_update"] += time.process_time() - cpu_started
                self._board.accumulate(record.curves)
                self._watch_terms(record, step - first, step == total)
                progress.step = step
                bar.update()

                if step % self._validate_every == 0 or step == total:
                    progress.last = self._validate(step)
                    if progress.last["reward"] > progress.best["reward"]:
                        progress.best, progress.best_step = progress.last, step
                        self._save("best", progress)
                    self._board.mark(step, "val/since_best", self._since_best(progress))
                is_last = step == total or self._is_out_of_patience(progress)
                stopping = bool(interrupts)
                saving = stopping or step % self._checkpoint_every == 0 or is_last
                if saving or step % _PLOT_EVERY == 0:
                    means = self._board.plot(step)
                    shown = "reward/sample" if "reward/sample" in means else "train/loss"
                    bar.set_postfix({shown: f"{means[shown]:.3f}"}, refresh=False)
                if saving:
                    self._save("last", progress)
                if stopping:
                    raise KeyboardInterrupt

    def _since_best(self, progress: Progress) -> int:
        """Validations since the best one."""
        return (progress.step - progress.best_step) // self._validate_every

    def _is_out_of_patience(self, progress: Progress) -> bool:
        patience = self._learner.trainer.patience
        return patience is not None and self._since_best(progress) >= patience

    def _validate(self, step: int) -> dict[str, float]:
        figures, captions, traces = self._validator()
        self._board.show_validation(step, figures, captions, traces)
        shown = (f"{name} {figures[name]:.4f}" for name in _HEADLINES if name in figures)
        logger.info(
            f"{self._name} {step}/{self._learner.total_steps}: validation {', '.join(shown)}, "
            f"{captions[0]!r}"
        )
        return figures

    def _save(self, which: str, progress: Progress) -> None:
        checkpoint = self._learner.checkpoint(asdict(progress))
        if which == "best":
            checkpoint = Checkpoint(checkpoint.weights, checkpoint.progress)
        checkpoint.save(self._run.checkpoint_path(which), self._learner.policy)

    def _watch_terms(self, record: Record, updates: int, is_last: bool) -> None:
        if updates > _UPDATES_TO_VARY:
            return
        for name, varied in record.varied.items():
            self._has_varied[name] = self._has_varied.get(name) or bool(varied)
        for name, has_varied in self._has_varied.items():
            if not has_varied and (is_last or updates == _UPDATES_TO_VARY):
                logger.warning(
                    f"The reward {name!r} never varied between captions of an image in "
                    f"{updates} updates, so it teaches nothing. If it pays for something rare, "
                    "a higher trainer.temperature explores more."
                )
