"""Every test compiles into an empty cache, with the IR verified after each pass."""

import os
import tempfile

from narrowgauge import pipeline
from narrowgauge.ir.verify import verify

_cache = tempfile.TemporaryDirectory(prefix="narrowgauge-tests-")
os.environ["NARROWGAUGE_CACHE"] = _cache.name
pipeline.observers.append(lambda stage, program: verify(program, stage))
