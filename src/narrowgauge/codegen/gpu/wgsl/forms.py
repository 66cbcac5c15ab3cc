"""What the WGSL emitter and the runtime agree on."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

PLAIN = "plain"
RESUMABLE = "resumable"  # threads pause in long loops, and go on in a later dispatch
WINDOWED = "windowed"  # they also pause for a page of memory that is not bound
_MARK = "\n// form: "

# The bindings. The rest are *slots*, each with a page of memory.
LAUNCH, REPORT, STATE, FIRST_SLOT = range(4)
MOST_SLOTS = 64

# A launch begins with these words. A compiler cannot know that the first two are zero. It could if
# they were a uniform: lavapipe compiles those in, and again at each dispatch.
HEAD = ("zero", "nought", "first_block", "round", "fuel", "threads", "states_at")
BINDINGS = f"""
struct Launch {{
  {", ".join(f"{name}: u32" for name in HEAD)},
  pages: array<u32, {MOST_SLOTS}>,
  record: array<u32>,
}}
@group(0) @binding({LAUNCH}) var<storage, read> launch: Launch;
@group(0) @binding({REPORT}) var<storage, read_write> report: array<atomic<u32>>;
@group(0) @binding({STATE}) var<storage, read_write> state: array<u32>;
"""

# `state` begins with flags: a thread has paused; the driver has cut a loop short; and, for each
# page, a thread waits for it. From `states_at` on, each row has a word for each thread.
HAS_PAUSED, WAS_CUT, WANTED = range(3)


class Form(NamedTuple):
    """A kernel's source, but for what `bindings` and `library` add."""

    kernel: int
    name: str
    verbs: Sequence[Sequence[str]]  # what is done to each of the manifest's buffers
    passes: float  # the most times that a thread may come to the end of a loop
    state: int  # words for each thread
    text: str

    def __str__(self) -> str:
        return f"{_MARK}{json.dumps(self[:-1])}\n{self.text}"


def forms_in(code: str) -> list[Form]:
    sections = (section.partition("\n") for section in code.split(_MARK)[1:])
    return [Form._make([*json.loads(head), text]) for head, _, text in sections]


def launch(head: Mapping[str, int], pages: Sequence[int], record: np.ndarray) -> np.ndarray:
    words = [*(head.get(name, 0) for name in HEAD), *pages, *[0] * (MOST_SLOTS - len(pages))]
    return np.concatenate([np.array(words, np.uint32), record.view(np.uint32)])
