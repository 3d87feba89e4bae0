"""What `--features` names, whatever its form, and copying that into a data set."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import h5py
import numpy as np
from tqdm import tqdm

from rlcap.data.feature_files import FeatureFolder
from rlcap.data.feature_hdf5 import HDF5_NAME, Hdf5Files
from rlcap.data.feature_log import FeatureLog
from rlcap.data.feature_source import FeatureSource, Stored
from rlcap.data.feature_tsv import TSV_NAME, TsvFiles
from rlcap.data.journal import key_of
from rlcap.data.roster import Fault, Member, Roster
from rlcap.errors import RlcapError

logger = logging.getLogger(__name__)

_HALF_OF_A_PAIR = re.compile(r"(.*)_(?:fc|att)(\.h5|\.hdf5)?")


class ReadyFeatures(ExitStack):
    """One source of features, or ImageCaptioning.pytorch's pair of pooled vectors and regions."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__()
        if halves := len(paths) == 1 and _halves(paths[0]):
            self._sources = [self._open([half]) for half in halves]
            if len(halves) == 2:
                logger.info(f"Pooled features come from {halves[0]}, and regions from {halves[1]}.")
        else:
            self._sources = [self._open(paths)]
        self._found: dict[Member, list[Stored]] = {}

    def check(self, roster: Roster) -> None:
        """Find every image's features, and blame what can be seen without decoding them."""
        for source in self._sources:
            widths = {}
            for member, stored in self._locate(source, roster):
                with roster.blaming(member, Fault.BAD_FEATURES):
                    widths[member] = stored.width()
                self._found.setdefault(member, []).append(stored)
            blame_odd_widths(roster, widths, lambda member: self._found[member][-1])

    def store(self, roster: Roster, log: FeatureLog) -> None:
        copy_features(roster, log, lambda one: [s.stamp() for s in self._found[one]], self._arrays)

    def _arrays(self, member: Member) -> dict[str, np.ndarray]:
        read = [stored.read() for stored in self._found[member]]
        if len(read) == len(read[0]) == 1:
            return {"pooled": read[0]}
        return {"pooled": read[0].mean(0, keepdims=True), "regions": read[-1]}

    def _locate(self, source: FeatureSource, roster: Roster) -> Iterator[tuple[Member, Stored]]:
        found = tqdm(source.locate(roster.examples), "Checking", disable=None, delay=1)
        for member, stored in zip(roster.members, found, strict=True):
            if stored:
                yield member, stored
            else:
                name, image_id = member.example.image, member.example.image_id
                known_as = name if image_id == name else f"{name} (id {image_id})"
                roster.blame(member, Fault.NO_FEATURES, f"{source} has no features for {known_as}")

    def _open(self, paths: Sequence[Path]) -> FeatureSource:
        if len(paths) == 1 and paths[0].is_dir() and _is_one_file_an_image(paths[0]):
            return FeatureFolder(paths[0])
        files = list(dict.fromkeys(file for path in paths for file in _files_at(path)))
        are_hdf5 = [bool(HDF5_NAME.fullmatch(f.name) or h5py.is_hdf5(f)) for f in files]
        if all(are_hdf5):
            return self.enter_context(closing(Hdf5Files(files)))
        if any(are_hdf5):
            raise RlcapError(
                f"{files[are_hdf5.index(True)]} is HDF5 and {files[are_hdf5.index(False)]} is "
                "not; give features of one kind"
            )
        return TsvFiles(files)


def blame_odd_widths(
    roster: Roster, widths: Mapping[Member, int], place: Callable[[Member], object]
) -> None:
    counts = Counter(widths.values())
    usual = max(counts, key=counts.__getitem__, default=0)
    for member, width in widths.items():
        if width != usual:
            reason = f"{place(member)} has width {width}, but most have {usual}"
            roster.blame(member, Fault.BAD_FEATURES, reason)


def copy_features(
    roster: Roster,
    log: FeatureLog,
    inputs: Callable[[Member], object],
    arrays: Callable[[Member], Mapping[str, np.ndarray]],
) -> None:
    """Log each image's `arrays`, unless an earlier attempt did so from the same `inputs`."""
    for member in roster.members:
        member.key = key_of(member.example.image, inputs(member))
    log.resume([member.key for member in roster.members])
    pending = [member for member in roster.members if member.key not in log.digests]
    for member in tqdm(pending, "Copying features", unit="image", disable=None, delay=1):
        with roster.blaming(member, Fault.BAD_FEATURES):
            log.add(member.key, arrays(member))


def _halves(path: Path) -> list[Path]:
    """Those of NAME_fc and NAME_att that exist, given either or NAME."""
    if path.exists():
        match = _HALF_OF_A_PAIR.fullmatch(path.name)
        forms = [(match[1], match[2] or "")] if match else []
    else:
        forms = [(path.name.rstrip("_"), suffix) for suffix in ("", ".h5", ".hdf5")]
    for prefix, suffix in forms:
        halves = [path.with_name(f"{prefix}_{half}{suffix}") for half in ("fc", "att")]
        if present := [half for half in halves if half.exists()]:
            return present
    return []


def _is_one_file_an_image(folder: Path) -> bool:
    """Any folder is, unless it has TSV or HDF5 files and nothing of NumPy's."""
    return any(folder.rglob("*.np[yz]")) or not _tables_in(folder)


def _tables_in(folder: Path) -> list[Path]:
    """HDF5 goes first, since a TSV file beside it is more likely a list of captions."""
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    by_kind = ([f for f in files if name.fullmatch(f.name)] for name in (HDF5_NAME, TSV_NAME))
    return next(filter(None, by_kind), [])


def _files_at(path: Path) -> list[Path]:
    if path.suffix in (".npy", ".npz"):
        raise RlcapError(f"--features: {path} is one image's features; give the folder of them all")
    if path.is_file():
        return [path]
    if path.is_dir():
        files, problem = (
            _tables_in(path),
            "holds no TSV or HDF5 files; give one folder of .npy files",
        )
    else:  # train.tsv stands for train.tsv.0, train.tsv.1 and so on.
        files = [file for file in _tables_in(path.parent) if file.stem == path.name]
        problem = "does not exist"
    if not files:
        raise RlcapError(f"--features: {path} {problem}")
    return files
