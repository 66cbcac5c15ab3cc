"""Every test compiles into an empty cache, with the IR verified after each pass."""

import os
import signal
import subprocess
import sys
import tempfile
import textwrap

import pytest

import narrowgauge as ng
from narrowgauge import pipeline
from narrowgauge.ir.verify import verify

_cache = tempfile.TemporaryDirectory(prefix="narrowgauge-tests-")
os.environ["NARROWGAUGE_CACHE"] = _cache.name
# A shell's background job starts with Ctrl-C ignored, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)
pipeline.observers.append(lambda stage, program: verify(program, stage))


@pytest.fixture
def two_threads():
    ng.set_threads(2)
    yield
    ng.set_threads(None)


@pytest.fixture
def python(tmp_path):
    """Runs a script in a new process, with a cache of this test's own, and gives its output."""

    def run(source, name="script.py", **environment):
        (script := tmp_path / name).write_text(textwrap.dedent(source))
        environment = os.environ | {"NARROWGAUGE_CACHE": str(tmp_path / "cache")} | environment
        done = subprocess.run(
            [sys.executable, "-B", script],
            env=environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run
