"""Links objects with lld, for the targets whose code this process does not load itself."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..errors import InternalError, TargetError


def installed(role: str, program: str, package: str) -> str:
    """The path of a program that comes with one of Debian's packages."""
    if not (path := shutil.which(program)):
        raise TargetError(f"the {role} `{program}` is not on PATH; run: apt install {package}")
    return os.path.abspath(path)


def linker() -> str:
    return installed("linker", "ld.lld", "lld")


def linked(objects: Sequence[bytes], *options: str) -> bytes:
    """What `ld.lld` makes of some objects."""
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{at}.o" for at in range(len(objects))]
        for name, data in zip(names, objects, strict=True):
            Path(folder, name).write_bytes(data)
        command = [linker(), *options, "--no-undefined", *names, "-o", "linked"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise InternalError(f"linking failed: {done.stderr}")
        return Path(folder, "linked").read_bytes()
