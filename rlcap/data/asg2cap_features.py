"""The asg2cap layout's ready features: an array a split, and an HDF5 file of boxes an image."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from tqdm import tqdm

from rlcap.data.asg2cap import Layout, map_array
from rlcap.data.example import Example
from rlcap.data.graph_table import index_graphs
from rlcap.data.store import new_array
from rlcap.errors import RlcapError
from rlcap.graphs.asg import Box, Graph, Size

# A stored box ends this far before x + w and y + h: by a pixel for COCO, by none for Visual Genome.
_INSETS = (1, 0)


class _BoxFile(NamedTuple):
    size: Size
    rows: dict[Box, int]
    width: int


def copy_layout_features(layout: Layout, examples: Sequence[Example], folder: Path) -> None:
    """Write a data set's arrays, and give each graph the frame in which its features were made."""
    _copy_pooled(layout, examples, folder)
    with_graphs = [example for example in examples if any(example.graphs)]
    if not with_graphs:
        return
    files = [layout.box_file(str(example.image_id)) for example in with_graphs]
    # Every box is found before any is copied, which also gives the size of the array.
    rows, width = _match_boxes(with_graphs, files)
    starts = [0, *accumulate(map(len, rows))]
    boxes = new_array(folder, "boxes", starts[-1], width)
    for index, file in enumerate(tqdm(files, "Copying boxes", unit="image", disable=None)):
        with _open_boxes(file) as stored:
            vectors = stored[...][rows[index]]
        boxes[starts[index] : starts[index + 1]] = _finite(vectors, str(file))


def _copy_pooled(layout: Layout, examples: Sequence[Example], folder: Path) -> None:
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
    pooled = new_array(folder, "pooled", len(examples), *width)
    for index, example in enumerate(examples):
        _, prefix, row, _ = layout.images[str(example.image_id)]
        pooled[index] = _finite(arrays[prefix][row], f"{layout.pooled_file(prefix)}, row {row}")


def _match_boxes(examples: Sequence[Example], files: Sequence[Path]) -> tuple[list[list[int]], int]:
    """Each file's rows, in the order that `index_graphs` gives its regions, and their width."""
    # One inset holds for all the files. An image that fits only one rules out the other.
    rows_by_inset: dict[int, list[list[int]]] = {inset: [] for inset in _INSETS}
    width = _read_box_file(files[0]).width
    for index, file in enumerate(tqdm(files, "Matching boxes", unit="image", disable=None)):
        example, stored = examples[index], _read_box_file(file)
        if stored.width != width:
            raise RlcapError(f"{file} has width {stored.width}, but {files[0]} has {width}")
        # The files hold the boxes uncut. Those that differ only beyond the frame share a row.
        whole = [graph for graph in example.graphs if graph]
        example.graphs = [graph and graph.inside(stored.size) for graph in example.graphs]
        entries, _ = index_graphs([example.graphs])
        targets = [row for entry in entries for row in entry.rows]
        wanted = {inset: list(_stored_boxes(whole, inset)) for inset in rows_by_inset}
        absent = {i: [one for one in wanted[i] if one[0] not in stored.rows] for i in wanted}
        if all(absent.values()):
            box, place = min(absent.values(), key=len)[0]
            corners = ", ".join(f"{edge:g}" for edge in box)
            raise RlcapError(f"{place}: {file} has no features for the box [{corners}]")
        for inset, boxes in wanted.items():
            if absent[inset]:
                del rows_by_inset[inset]
            else:
                sources = {t: stored.rows[box] for t, (box, _) in zip(targets, boxes, strict=True)}
                rows_by_inset[inset].append([sources[row] for row in range(len(sources))])
    return next(iter(rows_by_inset.values())), width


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
        rows = {tuple(box): row for row, box in enumerate(corners.tolist())}
        return _BoxFile((width.item(), height.item()), rows, stored.shape[1])


@contextmanager
def _open_boxes(file: Path) -> Iterator[h5py.Dataset]:
    try:
        with h5py.File(file, "r") as content:
            if not isinstance(stored := content.get(file.stem), h5py.Dataset):
                raise RlcapError(f'{file} has no dataset "{file.stem}" (found: {list(content)})')
            yield stored
    except OSError as error:
        raise RlcapError(f"{file} is not a whole HDF5 file ({error})") from error


def _is_table(array: np.ndarray | h5py.Dataset) -> bool:
    return array.dtype.kind in "fiu" and array.ndim == 2 and array.size > 0


def _finite(values: np.ndarray, place: str) -> np.ndarray:
    values = values.astype(np.float32)
    if not np.isfinite(values).all():
        raise RlcapError(f"{place} holds NaN or infinite values")
    return values
