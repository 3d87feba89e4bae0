"""Parquet tables of captions, and the photographs that they may hold."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlcap.data.columns import Reading, Table, image_columns
from rlcap.data.example import Placed
from rlcap.data.rows import read_name, read_rows
from rlcap.errors import RlcapError
from rlcap.limits import NESTING
from rlcap.text.files import too_deep

_MAGIC = b"PAR1"
_BATCH_ROWS = 256  # Few, since a small file can repeat one huge cell in every row.
_BATCH_PHOTOGRAPHS = 16
_LONGEST_NAME = 200  # In bytes. File systems take 255.
_NAME = "(photograph)"  # A column of our own, for the photographs that the file holds.


def is_parquet(path: Path) -> bool:
    if path.suffix.lower() == ".parquet":
        return True
    try:
        if not path.is_file():  # A pipe can be read only once.
            return False
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


class ParquetCaptions:
    """One file. Only `unpack` loads the photographs."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._path, self._reading = path, reading
        with self._opened() as file:
            fields = {field.name: field.type for field in file.schema_arrow}
            leaves = {name: _leaves(kind, f'{path}, "{name}"') for name, kind in fields.items()}
            pictures = {name: leaf for name in fields if (leaf := _bytes_of(name, fields[name]))}
            self._plain = [
                name
                for name in fields
                if name not in pictures and not any(map(_is_bytes, leaves[name]))
            ]
            picture = self._choose_picture(pictures)
            own = [f"{picture}.path"] if picture and "path" in _parts(fields[picture]) else []
        self._bytes = pictures[picture] if picture else None
        self._loaded = self._plain + own
        # The columns that may name a row's photograph, best first.
        self._naming = own + image_columns(Table(str(path), self._plain, ()), None)[:1]
        if picture and reading.image_column not in (None, picture):
            table = Table(str(path), [*self._loaded, *pictures.values()], ())
            found = image_columns(table, reading.image_column)
            column = table.only(found, "image", "check --image-column")
            self._naming = [column] if column in self._loaded else []

    @property
    def holds_photographs(self) -> bool:
        return self._bytes is not None

    def records(self) -> Iterator[Placed]:
        if not self.holds_photographs:
            rows = self._rows(self._plain, _BATCH_ROWS)
            return read_rows(Table(str(self._path), self._plain, rows), self._reading)
        table = Table(str(self._path), [_NAME, *self._plain], self._named_rows(self._loaded))
        return read_rows(table, replace(self._reading, image_column=_NAME))

    def names(self) -> set[str]:
        return {row[_NAME] for _, row in self._named_rows(self._naming or self._plain[:1])}

    def unpack(self, folder: Path, digests: dict[Path, bytes]) -> None:
        """Write the photographs below `folder`. `digests` has those that are already written."""
        if self._bytes is None:
            return
        for place, row in self._named_rows([*self._naming, self._bytes], _BATCH_PHOTOGRAPHS):
            if (content := row[self._bytes]) is None:
                continue
            target, digest = folder / row[_NAME], hashlib.sha256(content).digest()
            if target not in digests:
                digests[target] = digest
                try:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(content)
                except OSError as error:
                    raise RlcapError(f"{place}: cannot write {target}: {error.strerror}") from error
            elif digests[target] != digest:
                raise RlcapError(
                    f"{place}: another photograph is also called {row[_NAME]}; name a column that "
                    f"tells them apart, or give --image-column {self._bytes} to number the rows"
                )

    def _choose_picture(self, pictures: dict[str, str]) -> str | None:
        table, given = Table(str(self._path), list(pictures), ()), self._reading.image_column
        if named := [name for name, leaf in pictures.items() if given in (name, leaf)]:
            return named[0]
        # Bare bytes under another name could be anything, such as features.
        found = image_columns(table, None) or [
            name for name, leaf in pictures.items() if leaf != name or name in ("jpg", "png")
        ]
        return table.only(found, "image", "name it with --image-column") if found else None

    def _named_rows(
        self, columns: list[str], size: int = _BATCH_ROWS
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        for number, (place, row) in enumerate(self._rows(columns, size), 1):
            column = next((name for name in self._naming if row[name] not in (None, "")), None)
            name = _safe_name(read_name(row, column, place)) if column else ""
            row[_NAME] = name or _safe_name(f"{self._path.stem}-{number}")
            yield place, row

    def _rows(self, columns: list[str], size: int) -> Iterator[tuple[str, dict[str, Any]]]:
        path, number = str(self._path), 0
        with self._opened() as file:
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(size, [group], columns, use_threads=False):
                    cells = [_cells(batch, name) for name in columns]
                    for row in zip(*cells, strict=True):
                        number += 1
                        yield f"{path}, row {number}", dict(zip(columns, row, strict=True))

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow
        import pyarrow.parquet

        try:
            with self._path.open("rb") as stream:
                yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
            if "nested" in str(error):
                raise too_deep(str(self._path)) from error
            cause = getattr(error, "strerror", None) or f"{str(error).strip():.200}"
            raise RlcapError(
                f"cannot read {self._path} as Parquet ({cause}); check that it is there and whole"
            ) from error


def _cells(batch: Any, name: str) -> list[Any]:
    """A column, or the part `image.path` of one, as values that JSON can store."""
    import pyarrow.types as kinds

    outer, _, part = name.rpartition(".")
    if name not in batch.schema.names:
        return [cell and cell[part] for cell in batch.column(outer).to_pylist()]
    column = batch.column(name)
    special = kinds.is_temporal, kinds.is_decimal, lambda kind: hasattr(kind, "storage_type")
    if any(is_kind(leaf) for leaf in _leaves(column.type, name) for is_kind in special):
        return json.loads(json.dumps(column.to_pylist(), default=str))
    return column.to_pylist()


def _leaves(kind: Any, place: str, depth: int = 1) -> list[Any]:
    if not kind.num_fields:
        return [kind]
    if depth >= NESTING:
        raise too_deep(place)
    parts = (kind.field(index).type for index in range(kind.num_fields))
    return [leaf for part in parts for leaf in _leaves(part, place, depth + 1)]


def _parts(kind: Any) -> dict[str, Any]:
    return {kind.field(index).name: kind.field(index).type for index in range(kind.num_fields)}


def _is_bytes(kind: Any) -> bool:
    return "binary" in str(kind)


def _bytes_of(name: str, kind: Any) -> str | None:
    """Where a column keeps a file's content: in itself, or as Hugging Face's {bytes, path}."""
    if "bytes" in _parts(kind):
        return f"{name}.bytes"
    return name if not kind.num_fields and _is_bytes(kind) else None


def _safe_name(name: str) -> str:
    """A relative path that stays inside any folder that it is joined to."""
    parts = re.split(r"[/\\]", re.sub(r"[\x00-\x1f:]", "_", name))
    safe = "/".join(part for part in parts if part.strip(". "))
    stored = safe.encode(errors="replace")
    return safe if len(stored) <= _LONGEST_NAME else hashlib.sha256(stored).hexdigest()
