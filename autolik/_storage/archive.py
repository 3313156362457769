"""A state in a file: a zip of one JSON document and of arrays in NumPy's format."""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np

from autolik._storage.document import decode, encode
from autolik._storage.state import State, Unreadable, require_known_format

MAGIC = b"PK"
_DOCUMENT = "autolik.json"


def write(state: State, path: str | os.PathLike[str]) -> None:
    arrays: list[Any] = []
    document = json.dumps(encode(state, arrays), allow_nan=False)
    with _replacing(Path(path)) as file, ZipFile(file, "w") as archive:
        archive.writestr(ZipInfo(_DOCUMENT), document)  # with no date, so that one fit always gives the same bytes
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(file: IO[bytes]) -> State:
    with ZipFile(file) as archive:
        if damaged := archive.testzip():
            raise BadZipFile(f"{damaged} fails its checksum")
        if _DOCUMENT not in archive.namelist():
            raise Unreadable(f"it is a zip file with no {_DOCUMENT}, so it is not a saved fit")
        document = json.loads(archive.read(_DOCUMENT))
        require_known_format(document)

        def array(number: int) -> Any:
            with archive.open(f"{number}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)

        return decode(document, array)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file beside the old one, which takes its place only once it is whole and on the disk."""
    target = path.resolve()  # a link stays a link
    if target.exists() and not target.is_file():
        raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "Not a regular file", str(path))
    if target.exists() and not os.access(target, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        file = temporary.open("xb")  # unlike `tempfile`, this follows the umask
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
