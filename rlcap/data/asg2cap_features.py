"""The asg2cap layout's ready features: an array a split, and an HDF5 file of boxes an image."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from tqdm import tqdm

from rlcap.data.asg2cap import Layout, map_array
from rlcap.data.example import Example
from rlcap.data.feature_hdf5 import own_member, reading_hdf5
from rlcap.data.feature_log import FeatureLog
from rlcap.data.feature_source import finite
from rlcap.data.graph_table import index_graphs
from rlcap.data.ready_features import blame_odd_widths, copy_features
from rlcap.data.roster import Fault, Member, Roster
from rlcap.errors import RlcapError
from rlcap.folders import stamp
from rlcap.graphs.asg import Box, Graph, Size

# A stored box ends this far before x + w and y + h: by a pixel for COCO, by none for Visual Genome.
_INSETS = (1, 0)


class _BoxFile(NamedTuple):
    size: Size
    rows: dict[Box, int]
    width: int


class LayoutFeatures:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._pooled = _map_pooled(layout)
        self._rows: dict[Member, list[int]] = {}

    def check(self, roster: Roster) -> None:
        """Find every box, and give each graph the frame in which its features were made."""
        # One inset holds for all the files. An image that fits only one rules out the other.
        rows_by_inset: dict[int, dict[Member, list[int]]] = {inset: {} for inset in _INSETS}
        widths = {}
        for member in tqdm(roster.members, "Matching boxes", unit="image", disable=None, delay=1):
            file, stored = self._box_file(member), None
            if any(member.example.graphs) and not file.is_file():
                roster.blame(member, Fault.NO_FEATURES, f"{file.parent} lacks {file.name}")
                continue
            with roster.blaming(member, Fault.BAD_FEATURES):
                self._vector(member)
                stored = _read_box_file(file) if any(member.example.graphs) else None
            if stored:
                widths[member] = stored.width
                matches = _match_boxes(member.example, file, stored, rows_by_inset)
                rows_by_inset = {inset: rows_by_inset[inset] for inset in matches}
                for inset, rows in matches.items():
                    rows_by_inset[inset][member] = rows
        blame_odd_widths(roster, widths, self._box_file)
        self._rows = next(iter(rows_by_inset.values()))

    def store(self, roster: Roster, log: FeatureLog) -> None:
        def inputs(member: Member) -> object:
            rows = self._rows.get(member)
            return self._vector(member).tobytes(), rows, rows and stamp(self._box_file(member))

        def arrays(member: Member) -> dict[str, np.ndarray]:
            if member not in self._rows:
                return {"pooled": self._vector(member)}
            with _open_boxes(file := self._box_file(member)) as stored:
                boxes = finite(stored[...][self._rows[member]], file)
            return {"pooled": self._vector(member), "boxes": boxes}

        copy_features(roster, log, inputs, arrays)

    def _box_file(self, member: Member) -> Path:
        return self._layout.box_file(str(member.example.image_id))

    def _vector(self, member: Member) -> np.ndarray:
        _, prefix, row, _ = self._layout.images[str(member.example.image_id)]
        place = f"{self._layout.pooled_file(prefix)}, row {row}"
        return finite(self._pooled[prefix][row : row + 1], place)


def _map_pooled(layout: Layout) -> dict[str, np.ndarray]:
    arrays = {prefix: map_array(layout.pooled_file(prefix)) for prefix in layout.split_sizes}
    used = {prefix: count for prefix, count in layout.split_sizes.items() if count}
    width = arrays[next(iter(used))].shape[1:2]
    for prefix, count in used.items():
        array = arrays[prefix]
        if not _is_table(array) or array.shape != (count, *width):
            raise RlcapError(
                f"{layout.pooled_file(prefix)} holds {array.dtype} values of shape {array.shape}; "
                f"expected a row of numbers for each of the {count:,} names in "
                f"{layout.names_file(prefix)}, of one width in all splits"
            )
    return arrays


def _match_boxes(
    example: Example, file: Path, stored: _BoxFile, insets: Iterable[int]
) -> dict[int, list[int]]:
    """For each inset that fits, the file's rows in the order that `index_graphs` gives regions."""
    # The files hold the boxes uncut. Those that differ only beyond the frame share a row.
    whole = [graph for graph in example.graphs if graph]
    example.graphs = [graph and graph.inside(stored.size) for graph in example.graphs]
    entries, _ = index_graphs([example.graphs])
    targets = [row for entry in entries for row in entry.rows]
    wanted = {inset: list(_stored_boxes(whole, inset)) for inset in insets}
    absent = {i: [one for one in wanted[i] if one[0] not in stored.rows] for i in wanted}
    if all(absent.values()):
        box, place = min(absent.values(), key=len)[0]
        corners = ", ".join(f"{edge:g}" for edge in box)
        raise RlcapError(f"{place}: {file} has no features for the box [{corners}]")
    matches = {}
    for inset, boxes in wanted.items():
        if not absent[inset]:
            sources = {t: stored.rows[box] for t, (box, _) in zip(targets, boxes, strict=True)}
            matches[inset] = [sources[row] for row in range(len(sources))]
    return matches


def _stored_boxes(graphs: Sequence[Graph], inset: int) -> Iterator[tuple[Box, str]]:
    """Each region as an HDF5 file spells it, with its place among the annotations."""
    for graph in graphs:
        for index, (left, top, right, bottom) in enumerate(graph.regions()):
            relation = index - len(graph.objects)
            node = f"objects[{index}]" if relation < 0 else f"relationships[{relation}]"
            yield (left, top, right - inset, bottom - inset), f"{graph.place}, {node}"


def _read_box_file(file: Path) -> _BoxFile:
    with _open_boxes(file) as stored:
        if lacking := [key for key in ("boxes", "image_w", "image_h") if key not in stored.attrs]:
            raise RlcapError(f'{file}: the features have no attribute "{lacking[0]}"')
        corners = np.asarray(stored.attrs["boxes"])
        if not _is_table(stored) or not _is_table(corners) or corners.shape != (len(stored), 4):
            raise RlcapError(
                f"{file} holds features of shape {stored.shape} and boxes of shape "
                f"{corners.shape}; expected a row of numbers and four corners for each box"
            )
        width, height = (np.asarray(stored.attrs[key]) for key in ("image_w", "image_h"))
        if not all(n.size == 1 and n.dtype.kind in "fiu" and n > 0 for n in (width, height)):
            raise RlcapError(f"{file}: image_w and image_h are {width} and {height}, not a size")
        finite(stored[...], file)
        rows = {tuple(box): row for row, box in enumerate(corners.tolist())}
        return _BoxFile((width.item(), height.item()), rows, stored.shape[1])


@contextmanager
def _open_boxes(file: Path) -> Iterator[h5py.Dataset]:
    with reading_hdf5(file), h5py.File(file, "r") as content:
        if not isinstance(stored := own_member(content, file.stem), h5py.Dataset):
            raise RlcapError(f'{file} has no dataset "{file.stem}" (found: {list(content)})')
        yield stored


def _is_table(array: np.ndarray | h5py.Dataset) -> bool:
    return array.dtype.kind in "fiu" and array.ndim == 2 and array.size > 0
