"""The files of Flickr30k Entities, from a folder or an archive. Nothing is unpacked to disk."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from rlcap.errors import RlcapError
from rlcap.limits import ARCHIVE_GROWTH, ENTITIES_FILE_BYTES

_DAMAGE = (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_ENCRYPTED = 1

_Files = Iterator[tuple[str, bytes]]


def read_entity_files(source: Path, names: Collection[str]) -> dict[str, bytes]:
    """The files with these names, at any depth."""
    read = (
        _from_folder if source.is_dir() else _from_zip if zipfile.is_zipfile(source) else _from_tar
    )
    try:
        return dict(read(source, names))
    except _DAMAGE as error:
        problem = "is not a folder or a whole archive" if source.exists() else "does not exist"
        raise RlcapError(f"{source} {problem}; --entities takes a folder, zip or tar") from error


def _from_folder(source: Path, names: Collection[str]) -> _Files:
    for path in source.rglob("*"):
        if path.name in names and path.is_file():
            yield path.name, _read(path.open("rb"), source, path.name)


def _from_zip(source: Path, names: Collection[str]) -> _Files:
    unpacked = 0
    with zipfile.ZipFile(source) as archive:
        for member in archive.infolist():
            if (name := PurePosixPath(member.filename).name) not in names:
                continue
            # Python unpacks the other methods whole, however little is asked for.
            is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if member.flag_bits & _ENCRYPTED or not is_plain:
                raise RlcapError(
                    f"{source}, {name}: this is encrypted or packed in a rare way; "
                    "unpack the archive, and give the folder"
                )
            _check_growth(unpacked := unpacked + member.file_size, source)
            yield name, _read(archive.open(member), source, name)


def _from_tar(source: Path, names: Collection[str]) -> _Files:
    class Header(tarfile.TarInfo):
        def _proc_member(self, archive: tarfile.TarFile) -> Any:
            """tarfile's hook, called before it reads a long name or skips an unwanted file."""
            _check_growth(self.offset + self.size, source)
            if not self.isfile():
                _check_size(self.size, source, self.name)
            return super()._proc_member(archive)  # type: ignore[misc]

    with tarfile.open(source, tarinfo=Header) as archive:
        unpacked = 0
        for member in archive:
            # An extended header may have given another size.
            _check_growth(unpacked := unpacked + member.size, source)
            name = PurePosixPath(member.name).name
            if name in names and member.isfile() and (file := archive.extractfile(member)):
                yield name, _read(file, source, name)


def _read(file: IO[bytes], source: Path, name: str) -> bytes:
    with file:
        content = file.read(ENTITIES_FILE_BYTES + 1)
    _check_size(len(content), source, name)
    return content


def _check_size(size: int, source: Path, name: str) -> None:
    if size > ENTITIES_FILE_BYTES:
        raise RlcapError(
            f"{source}, {name}: this is over the limit of {ENTITIES_FILE_BYTES:,} bytes, and "
            "Flickr30k Entities has no such file; remove it"
        )


def _check_growth(unpacked: int, source: Path) -> None:
    if unpacked > ENTITIES_FILE_BYTES + ARCHIVE_GROWTH * source.stat().st_size:
        raise RlcapError(
            f"{source} unpacks to over {ARCHIVE_GROWTH} times its size, which is the limit; "
            "if you trust it, unpack it and give the folder"
        )
