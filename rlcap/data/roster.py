"""The images on their way into a data set, and what is wrong with some of them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from rlcap.data.example import Example
from rlcap.data.splits import reunite
from rlcap.data.unfinished import Workplace
from rlcap.errors import RlcapError, name_some

logger = logging.getLogger(__name__)

_MOST_SHOWN = 10  # Of each kind of fault.


class Fault(StrEnum):
    NO_PHOTOGRAPH = "photographs that are missing"
    BAD_PHOTOGRAPH = "photographs that cannot be read"
    NO_FEATURES = "features that are missing"
    BAD_FEATURES = "features that cannot be read"


@dataclass(slots=True, eq=False)
class Member:
    example: Example
    photograph: Path = Path()
    photograph_digest: str = ""
    """Empty where the data has no photographs."""
    key: str = ""
    """Of its features in the log."""


class Roster:
    """Gathers faults, so that the user hears of them all at once."""

    def __init__(self, examples: Iterable[Example], skip_broken: bool, work: Workplace) -> None:
        self.members = list(map(Member, examples))
        self._total, self._skips, self._work = len(self.members), skip_broken, work
        self._faults: list[tuple[Fault, Member, str]] = []

    @property
    def examples(self) -> list[Example]:
        return [member.example for member in self.members]

    def blame(self, member: Member, fault: Fault, reason: object) -> None:
        self._faults.append((fault, member, str(reason)))

    @contextmanager
    def blaming(self, member: Member, fault: Fault) -> Iterator[None]:
        """An error inside is this image's own, and the work goes on with the next."""
        try:
            yield
        except RlcapError as error:
            self.blame(member, fault, error)

    def settle(self) -> None:
        """Stop with every fault so far, or else leave those images out."""
        faulty = {member for _, member, _ in self._faults}
        self.members = [member for member in self.members if member not in faulty]
        if not faulty or (self._skips and self.members):
            return
        lines = [f"{len(faulty):,} of {self._total:,} images cannot be used."]
        for fault, reasons in self._by_fault().items():
            lines.append(f"{fault.capitalize()} ({len(reasons):,}):")
            lines += [f"  {reason}" for reason in reasons[:_MOST_SHOWN]]
            if len(reasons) > _MOST_SHOWN:
                _write_list(self._work.faults, (reason for *_, reason in self._faults))
                lines.append(f"  and {len(reasons) - _MOST_SHOWN:,} more, in {self._work.faults}")
        lines.append(
            "Mend them or add --skip-broken, and run the command again; the work done is kept."
            if self.members
            else "That is all of them; check the paths and how the images are named."
        )
        raise RlcapError("\n  ".join(lines))

    def report_left_out(self) -> None:
        if self._faults:
            _write_list(self._work.data / "left_out.txt", (reason for *_, reason in self._faults))
            counts = "; ".join(f"{f}: {len(own):,}" for f, own in self._by_fault().items())
            names = list(dict.fromkeys(member.example.image for _, member, _ in self._faults))
            logger.warning(
                f"Left out {len(names):,} of {self._total:,} images ({counts}): "
                f"{name_some(names)}. {self._work.out / 'left_out.txt'} gives the reasons."
            )

    def keep_copies_together(self, seed: int) -> None:
        copies = self._alike(member.photograph_digest for member in self.members)
        reunite(self.examples, copies, seed)

    def report_repeats(self, feature_digests: Mapping[str, str]) -> None:
        """Name the images whose photograph, or else whose features, another split has too."""
        kinds = {
            "photograph": [member.photograph_digest for member in self.members],
            "features": [feature_digests.get(member.key, "") for member in self.members],
        }
        known: list[tuple[str, ...]] = []
        listing = self._work.out / "repeats.txt"
        for kind, digests in kinds.items():
            if groups := sorted(self._across_splits(digests).difference(known)):
                shown = [" = ".join(group[:4]) + " = ..." * (len(group) > 4) for group in groups]
                logger.warning(
                    f"Some images of different splits have the same {kind}, which flatters their "
                    f"scores: {name_some(shown)}. {listing} lists them all."
                )
                known += groups
                _write_list(self._work.data / listing.name, map("\t".join, known))

    def _alike(self, digests: Iterable[str]) -> list[list[Example]]:
        alike = defaultdict(list)
        for digest, example in zip(digests, self.examples, strict=True):
            if digest:
                alike[digest].append(example)
        return [group for group in alike.values() if len(group) > 1]

    def _across_splits(self, digests: Iterable[str]) -> set[tuple[str, ...]]:
        groups = (group for group in self._alike(digests) if len({one.split for one in group}) > 1)
        return {tuple(f"{one.image} ({one.split})" for one in group) for group in groups}

    def _by_fault(self) -> dict[Fault, list[str]]:
        reasons = defaultdict(list)
        for fault, _, reason in self._faults:
            reasons[fault].append(reason)
        return reasons


def _write_list(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8", "backslashreplace")
