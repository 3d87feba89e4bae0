"""Ready-made features: one .npy or .npz file an image."""

from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from tqdm import tqdm

from rlcap.data.store import new_array
from rlcap.errors import RlcapError

_FEATURE_KEYS = ("feat", "feats", "feature", "features", "x")


def copy_features(files: Sequence[Path], folder: Path) -> None:
    """Gather the files into a data set's arrays. Regions are kept, and pooled by their mean."""
    first = _read(files[0])
    width = first.shape[-1]
    pooled = new_array(folder, "pooled", len(files), width)
    starts = [0]
    for index, file in enumerate(tqdm(files, "Reading features", unit="image", disable=None)):
        array = _read(file)
        if array.shape[-1] != width:
            raise RlcapError(f"{file} has width {array.shape[-1]}, but {files[0]} has {width}")
        pooled[index] = array.mean(0)
        starts.append(starts[-1] + len(array))
    if starts[-1] > len(files):  # Only now is the size of the array known.
        np.save(folder / "region_starts.npy", np.array(starts))
        regions = new_array(folder, "regions", starts[-1], width)
        for index, file in enumerate(tqdm(files, "Copying regions", unit="image", disable=None)):
            regions[starts[index] : starts[index + 1]] = _read(file)


def _read(path: Path) -> np.ndarray:
    """One image's features as [regions, width]; a vector is one region."""
    try:
        array = np.load(path, allow_pickle=False)
        if not isinstance(array, np.ndarray):
            with array as archive:
                array = archive[_feature_key(archive.files, path)]
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise RlcapError(
            f"{path} is not a whole NumPy file of plain numbers (pickles are never opened)"
        ) from error
    if array.ndim == 3 and array.shape[0] == array.shape[1] != array.shape[2]:
        array = array.reshape(array.shape[0] ** 2, array.shape[2])  # A grid, as ResNets give.
    if array.dtype.kind not in "fiub" or not array.size or array.squeeze().ndim > 2:
        raise RlcapError(
            f"{path} holds {array.dtype} values of shape {array.shape}; "
            "expected a vector of numbers, one row a region, or a grid [side, side, width]"
        )
    array = np.atleast_2d(array.squeeze()).astype(np.float32)
    if not np.isfinite(array).all():
        raise RlcapError(f"{path} holds NaN or infinite values")
    return array


def _feature_key(keys: list[str], path: Path) -> str:
    candidates = keys if len(keys) == 1 else [key for key in keys if key in _FEATURE_KEYS]
    if len(candidates) != 1:
        raise RlcapError(f'{path} holds the arrays {keys}; name the features "features"')
    return candidates[0]
