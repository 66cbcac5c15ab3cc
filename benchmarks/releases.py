"""Releases from PyPI that are audited or audited with, each in a folder of its own."""

import subprocess
import sys
import tempfile
from pathlib import Path

NEWEST_LIGER = "0.8.7"
_FOLDER = Path(sys.prefix, "releases")


def release(package, version):
    """The folder to put on the path. It is installed on first use, without its dependencies."""
    folder = _FOLDER / f"{package}-{version}"
    if not folder.exists():
        _FOLDER.mkdir(exist_ok=True)
        partial = tempfile.mkdtemp(dir=_FOLDER)
        options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--no-compile"]
        install = [sys.executable, "-m", "pip", "install", *options, "--target", partial]
        subprocess.run([*install, f"{package}=={version}"], check=True)
        Path(partial).rename(folder)
    return folder
