"""Object files on disk. The cache is disposable: what is missing or damaged is built again."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

_DIGEST = 16


def _folder() -> Path:
    return Path(os.environ.get("NARROWGAUGE_CACHE") or platformdirs.user_cache_dir("narrowgauge"))


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST).digest()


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
    return _digest(repr((_compiler(), parts)).encode()).hex()


def objects(key: str) -> Iterator[bytes]:
    with suppress(OSError):
        for name in sorted(os.listdir(_folder() / key)):
            data = (_folder() / key / name).read_bytes()
            if name == _digest(data).hex():
                yield data


def store(key: str, data: bytes) -> None:
    """A file's name is the digest of its contents, so one that is half written is never used."""
    with suppress(OSError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        (_folder() / key).mkdir(mode=0o700, exist_ok=True)
        (_folder() / key / _digest(data).hex()).write_bytes(data)
