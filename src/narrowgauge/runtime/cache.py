"""Object files on disk. The cache is disposable: what is missing or damaged is built again.

An entry's name is its key, and then a digest of that key and its contents. So one that is half
written, damaged or renamed is never used, and processes need no lock. Entries are spread over
shelves with an equal share of the room each, so that a store has few files to look at.
"""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

from .settings import count

_MEBIBYTES = 512
_SHELVES = 32
_PAGE = 4096  # about the least room that a file takes
_ENTRY = re.compile("[0-9a-f]{32}-[0-9a-f]{32}")  # nothing else is ever deleted
_OTHERS_MAY_WRITE = 0o022


def _shelf(key: str) -> Path:
    folder = os.environ.get("NARROWGAUGE_CACHE") or platformdirs.user_cache_dir("narrowgauge")
    return Path(folder, f"{int(key, 16) % _SHELVES:02}")


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def _name(key: str, data: bytes) -> str:
    return f"{key}-{_digest(key.encode() + data)}"


@cache
def _compiler() -> str:
    """Changes whenever the compiler does, released or not."""
    files = sorted(
        (name, (info := os.stat(os.path.join(folder, name))).st_size, info.st_mtime_ns)
        for folder, _, names in os.walk(Path(__file__).parents[1])
        for name in names
        if name.endswith(".py")
    )
    return repr((files, llvmlite.__version__, sys.version))


def key(*parts: object) -> str:
    return _digest(repr((_compiler(), parts)).encode())


def objects(key: str) -> Iterator[bytes]:
    shelf, names = _shelf(key), []
    with suppress(OSError):
        names = sorted(name for name in os.listdir(shelf) if name.startswith(key))
    for name in names:
        if (data := _read(shelf / name)) and name == _name(key, data):
            with suppress(OSError):
                os.utime(shelf / name)  # the longest unused goes first
            yield data


def _read(path: Path) -> bytes | None:
    """An entry is code that this process will run, so nobody else may have had a hand in it."""
    with suppress(OSError), open(path, "rb", opener=_open) as file:
        info = os.fstat(file.fileno())
        if info.st_uid == os.geteuid() and not info.st_mode & _OTHERS_MAY_WRITE:
            return file.read()
    return None


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK, 0o600)


def store(key: str, data: bytes) -> None:
    mebibytes = count("NARROWGAUGE_CACHE_MB", "mebibytes", _MEBIBYTES)
    shelf, room = _shelf(key), (mebibytes << 20) // _SHELVES
    if len(data) > room:
        return
    with suppress(OSError):
        shelf.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        shelf.mkdir(mode=0o700, exist_ok=True)
        (path := shelf / _name(key, data)).unlink(missing_ok=True)
        with open(path, "xb", opener=_open) as file:
            file.write(data)
    with suppress(OSError):
        _trim(shelf, room)


def _trim(shelf: Path, room: int) -> None:
    entries = []
    for path in shelf.iterdir():
        with suppress(FileNotFoundError):  # another process is trimming too
            if _ENTRY.fullmatch(path.name):
                entries.append(((info := path.lstat()).st_mtime_ns, info.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        room -= -(-size // _PAGE) * _PAGE
        if room < 0:
            path.unlink(missing_ok=True)
