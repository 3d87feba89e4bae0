"""The one training loop: stepping, validation, checkpoints and logging."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, replace

from tqdm import tqdm

from rlcap.errors import RlcapError
from rlcap.modeling.policy import Policy
from rlcap.training.base_learner import BaseLearner, Validated
from rlcap.training.board import Board
from rlcap.training.checkpoints import Checkpoint, read_progress
from rlcap.training.durable import SaveError
from rlcap.training.interrupts import Interrupts, deferred_interrupts
from rlcap.training.job import Job, uses_ray
from rlcap.training.outcome import Outcome, Progress
from rlcap.training.record import Record
from rlcap.training.run import Run
from rlcap.training.validation import SHOWN

logger = logging.getLogger(__name__)

_HEADLINES = ("reward", "CIDEr", "VQA", "PredCls_R@50")
_PLOT_EVERY = 10
_UPDATES_TO_VARY = 30
_EXAMPLES_FOR_UNTRAINED = 500  # Random weights score nothing, and write the longest captions.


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
        self._starts_untrained = total > 0 and _starts_untrained(job, learner.policy)
        self._is_alone = not uses_ray(job.workers, job.ray, job.trainer)

    def train(self) -> Outcome:
        with deferred_interrupts() as interrupts, closing(self._learner):
            try:
                progress = self._restore() or self._begin()
                self._continue(progress, interrupts)
            except SaveError:
                raise
            except Exception:
                # A signal to the whole process group also ends workers, and rewards' processes.
                interrupts.stop_if_any()
                raise
        progress = replace(progress, best=self._best.best, best_step=self._best.best_step)
        if progress.last["reward"] < progress.before["reward"]:
            logger.warning(
                f"{self._name} ended below the model it started from: validation reward "
                f"{progress.last['reward']:.4f} against {progress.before['reward']:.4f}. "
                f"The best checkpoint is from update {progress.best_step}."
            )
        return Outcome(**vars(progress), run=self._run.folder)

    def _restore(self) -> Progress | None:
        run, learner, best = self._run, self._learner, None
        with suppress(RlcapError):
            best = read_progress(run.checkpoint_path("best"))
        if not run.has_saved:
            if best and best.step:
                raise RlcapError(
                    f"the run {run.folder} has lost its last checkpoint, and beginning again would "
                    "overwrite its best; to go on from that, give the run as init= instead"
                )
            return None
        learner.restore(run.load_weights(learner.policy, "last"))
        if learner.start:
            Checkpoint.load(run.start_path).load_into(learner.start, run.start_path)
        progress = read_progress(run.checkpoint_path("last"))
        # The best may be newer than the last. Other hardware need not reach it again, so it stays.
        self._best = best or replace(progress)
        self._saved_step = progress.step
        self._open_board(progress.step + 1)
        return progress

    def _begin(self) -> Progress:
        """The model as it starts is the one to beat."""
        self._open_board(0)
        brief = self._starts_untrained and self._learner.validator(_EXAMPLES_FOR_UNTRAINED)
        figures = self._validate(0, brief or self._validator)
        progress = Progress(step=0, before=figures, best=figures, best_step=0, last=figures)
        if start := self._learner.start:
            Checkpoint(start.state_dict(), {}).save(self._run.start_path, start)
        self._save_best(progress)
        self._save_last(progress)
        return progress

    def _open_board(self, first_step: int) -> None:
        data = self._learner.data
        self._board = Board(self._run.folder, first_step, data, data.split("val")[:SHOWN].tolist())

    def _continue(self, progress: Progress, interrupts: Interrupts) -> None:
        total, first = self._learner.total_steps, progress.step
        with tqdm(desc=self._name, initial=first, total=total, unit="update", disable=None) as bar:
            for step in range(first + 1, total + 1):
                if self._is_out_of_patience(progress):
                    logger.info(f"{self._name} stops early: no gain since {progress.best_step}.")
                    break
                if interrupts or (record := self._update(step, interrupts)) is None:
                    break
                self._watch_terms(record, step - first, step == total)
                progress.step = step
                bar.update()
                if step % self._validate_every == 0 or step == total:
                    self._judge(progress)
                if step % _PLOT_EVERY == 0:
                    means = self._board.plot(step)
                    shown = "reward/sample" if "reward/sample" in means else "train/loss"
                    bar.set_postfix({shown: f"{means[shown]:.3f}"}, refresh=False)
                if step % self._checkpoint_every == 0:
                    self._save_last(progress)
            if progress.step != self._saved_step:
                self._save_last(progress)

    def _update(self, step: int, interrupts: Interrupts) -> Record | None:
        """None if a signal broke the update off, and the one before it can still be saved."""
        started, cpu_started = time.perf_counter(), time.process_time()
        try:
            record = self._learner.step(step - 1)
        except RlcapError:  # A reward fails before the weights change. Workers take theirs along.
            if interrupts and self._is_alone:
                return None
            raise
        record.curves["train/seconds_per_update"] = time.perf_counter() - started
        record.curves["train/cpu_seconds_per_update"] += time.process_time() - cpu_started
        self._board.accumulate(record.curves)
        return record

    def _judge(self, progress: Progress) -> None:
        progress.last = self._validate(progress.step, self._validator)
        if progress.last["reward"] > progress.best["reward"]:
            progress.best, progress.best_step = progress.last, progress.step
            if progress.best["reward"] > self._best.best["reward"]:
                self._save_best(progress)
        self._board.mark(progress.step, "val/since_best", self._since_best(progress))

    def _since_best(self, progress: Progress) -> int:
        """Validations since the best one."""
        return (progress.step - progress.best_step) // self._validate_every

    def _is_out_of_patience(self, progress: Progress) -> bool:
        patience = self._learner.trainer.patience
        return patience is not None and self._since_best(progress) >= patience

    def _validate(self, step: int, validator: Callable[[], Validated]) -> dict[str, float]:
        figures, captions, traces = validator()
        self._board.show_validation(step, figures, captions, traces)
        shown = (f"{name} {figures[name]:.4f}" for name in _HEADLINES if name in figures)
        with suppress(OSError):  # Ctrl-C also ends `| tee`, and the save is still to come.
            logger.info(
                f"{self._name} {step}/{self._learner.total_steps}: validation {', '.join(shown)}, "
                f"{captions[0]!r}"
            )
        return figures

    def _save_best(self, progress: Progress) -> None:
        whole = self._learner.checkpoint(asdict(progress))
        checkpoint = Checkpoint(whole.weights, whole.progress)
        checkpoint.save(self._run.checkpoint_path("best"), self._learner.policy)
        self._best = replace(progress)

    def _save_last(self, progress: Progress) -> None:
        # A resume writes only later points, so every update so far must be in one on the disk.
        self._board.plot(progress.step)
        self._board.sync()
        checkpoint = self._learner.checkpoint(asdict(progress))
        checkpoint.save(self._run.checkpoint_path("last"), self._learner.policy)
        self._saved_step = progress.step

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


def _starts_untrained(job: Job, policy: object) -> bool:
    """For certain. A user's own policy may bring weights, and IMP starts as a frequency table."""
    if not isinstance(policy, Policy) or not type(policy).__module__.startswith("rlcap.policies."):
        return False
    if job.reward.keys() - {"cider", "vqa"}:  # Random words may well earn another reward.
        return False
    return not (policy.is_pretrained or job.init or job.warm_start or job.trainer.needs_warm_start)
