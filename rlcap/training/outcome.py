"""How far a run has come, and what it gained."""

from dataclasses import dataclass
from pathlib import Path

from rlcap.text.tables import format_table
from rlcap.text.terminal import printable

_UNLISTED = ("Bleu_1", "Bleu_2", "Bleu_3")


@dataclass
class Progress:
    """Validation figures at the start, at the best reward so far, and most recently."""

    step: int
    before: dict[str, float]
    best: dict[str, float]
    best_step: int
    last: dict[str, float]


@dataclass
class Outcome(Progress):
    """What `rlcap.train` returns."""

    run: Path

    def __str__(self) -> str:
        rows = [["validation", "before", f"best (update {self.best_step})", f"last ({self.step})"]]
        one_term = sum(name.startswith("reward/") for name in self.before) == 1
        for name in self.before:
            if (
                name in self.best
                and name in self.last
                and name not in _UNLISTED
                and not (one_term and name.startswith("reward/"))
            ):
                values = (figures[name] for figures in (self.before, self.best, self.last))
                rows.append([name, *(f"{v}" if isinstance(v, int) else f"{v:.4f}" for v in values)])
        return f"{format_table(rows)}\n\nThe run is in {printable(str(self.run))}"
