"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_readme_example(python):
    assert python(example("README.md")) == ["[7", "0]"]


def test_the_report_example(python):
    said = " ".join(python(example("docs/explain.md")))
    assert "widest index: 64 bits; in innermost loops: 32 bits" in said


def test_the_gpu_example(python):
    assert python(example("docs/gpus.md")) == ["[0.", "2.", "0.", "2.]"]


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
