"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import manual
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def follow(page, folder):
    """Gives what went wrong, if anything."""
    (folder / "reader").mkdir()
    done = subprocess.run(
        [sys.executable, "-B", manual.__file__, page],
        cwd=folder / "reader",
        env=os.environ | {"JAX_PLATFORMS": "cpu"},  # or it looks for accelerators
        capture_output=True,
        text=True,
        timeout=300,
    )
    return done.stderr if done.returncode else None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path):
    assert not (trouble := follow(page, tmp_path)), trouble


@pytest.mark.parametrize(
    ("text", "trouble"),
    [
        ("```python\nprint(1)  # 1: one\nprint(2)  # 1\n```", "the output is\n2"),
        ("```python\nx = 0\n```\nThen:\n```python\n1 / x\n```", "ZeroDivisionError"),
        ("```sh\necho a b\n```\n\n```text\na ... c\n```", "the output is\na b"),
        ("```sh\npip install nothing\nfalse\ntrue\n```", "status 1"),
        ("```c\n// a.c\nint a;\n```\n```c\nint a;\n```\n```c\nint b;\n```", "page.md:8"),
    ],
)
def test_a_wrong_example_is_noticed(text, trouble, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    assert trouble in follow(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_that_are_not_run_exist(page):
    text, script = page.read_text(), (ROOT / "run").read_text()
    jobs = " ".join(re.findall(r"^  ([\w |]+)\)", script, re.MULTILINE)).split()
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert {*re.findall(r"\./run (\w+)", text)} <= {*jobs}
    assert {*re.findall(r"pip install '\.\[(\w+)\]'", text)} <= {*extras}
    assert all((ROOT / path).exists() for path in re.findall(r"\.venv/bin/python (\S+\.py)", text))


def test_the_list_of_devices(python):
    said = python(
        "import sys, narrowgauge.__main__ as command; sys.argv[1:] = ['devices']; command.main()"
    )
    assert {"cpu:0:", "opencl:0:", "vulkan:0:", "metal:"} <= {*said}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
