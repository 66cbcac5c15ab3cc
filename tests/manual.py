"""Follows a page of the manual as a reader would, in the current folder: `manual.py PAGE`.

    python     runs in one `__main__`; a comment after a `print` is what that must print
    sh         runs in bash, but for the lines that install or that start the project's own jobs
    text, json is what the block before it must print, if no prose lies between them
    any other  must be an excerpt of a file that the page has made

A block whose first line is a comment with a file's name is saved instead. In what must be printed,
whitespace is free and `...` matches anything.
"""

import contextlib
import doctest
import io
import linecache
import os
import re
import subprocess
import sys
import textwrap
import types
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

SCRIPT = "example.py"  # the page's Python, as a reader would paste it together
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_SAVED = re.compile(r"(?:#|//|/\*) ([\w-]+\.\w+)(?: \*/)?\n")
_SET_UP = re.compile(r"^(pip |sudo |apt|\./run |\.venv/).*", re.MULTILINE)
_PROMISE = re.compile(r"\s*print\(.*\)  # (.*)")


class Block(NamedTuple):
    language: str
    text: str
    line: int
    adjoins: bool  # the block before it


class Mismatch(Exception):
    pass


def blocks(page):
    end = None
    for found in _FENCED.finditer(page):
        adjoins = end is not None and not page[end : found.start()].strip()
        line, end = page.count("\n", 0, found.start()) + 1, found.end()
        yield Block(found[1], textwrap.dedent(found[2]), line, adjoins)


def expect(said, *readings):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    matches = doctest.OutputChecker().check_output
    if not any(matches(shown.strip(), said.strip(), flags) for shown in readings):
        raise Mismatch(f"the page shows\n{readings[0]}\nbut the output is\n{said}")


class _Output(io.StringIO):
    """Remembers which line of the script printed what."""

    def __init__(self):
        super().__init__()
        self.by_line = defaultdict(str)

    def write(self, text):
        if (frame := sys._getframe(1)).f_code.co_filename == SCRIPT:
            self.by_line[frame.f_lineno] += text
        return super().write(text)


class Reader:
    def __init__(self):
        self.main, self.lines, self.said = types.ModuleType("__main__"), [], None

    def follow(self, block):
        said, self.said = self.said, None
        if saved := _SAVED.match(block.text):
            Path(saved[1]).write_text(block.text)
        elif block.language == "python":
            self.said = self.python(block.text)
        elif block.language == "sh":
            self.said = self.shell(block.text)
        elif block.language in ("text", "json", ""):
            if block.adjoins and said is not None:
                expect(said, block.text)
        else:
            self.excerpt(block.text)

    def python(self, text):
        before = len(self.lines)
        self.lines += [*text.splitlines(keepends=True), "\n"]
        linecache.cache[SCRIPT] = (0, None, self.lines, SCRIPT)
        with contextlib.redirect_stdout(_Output()) as output:
            exec(compile("\n" * before + text, SCRIPT, "exec"), vars(self.main))
        for number, line in enumerate(text.splitlines(), before + 1):
            if promise := _PROMISE.fullmatch(line):
                expect(output.by_line[number], promise[1], promise[1].rpartition(": ")[0] or "?")
        return output.getvalue()

    def shell(self, text):
        path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        done = subprocess.run(
            ["bash", "-e", "-c", _SET_UP.sub("", text)],
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode:
            raise Mismatch(f"the commands ended with status {done.returncode}:\n{done.stdout}")
        return done.stdout

    def excerpt(self, text):
        for file in filter(Path.is_file, Path().rglob("*")):
            with contextlib.suppress(Mismatch):
                return expect(file.read_text(errors="replace"), f"...{text.strip()}...")
        raise Mismatch(f"no file that the page has made contains\n{text}")


def main(page):
    reader = Reader()
    sys.modules["__main__"], sys.path[0] = reader.main, os.getcwd()
    for block in blocks(Path(page).read_text()):
        try:
            reader.follow(block)
        except Exception as error:
            error.add_note(f"in the block at {page}:{block.line}")
            raise


if __name__ == "__main__":
    main(sys.argv[1])
