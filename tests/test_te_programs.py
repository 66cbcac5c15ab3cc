"""The example and the benchmark of tensor expressions run, and the manual names everything."""

import re
import runpy
from pathlib import Path

import pytest
import te_versus_loops

from narrowgauge import pipeline, te

ROOT = Path(__file__).parent.parent


def test_the_bert_layer(capsys, monkeypatch, two_threads):
    schedules = []
    observe = [*pipeline.observers, lambda stage, _: schedules.append(stage == "steps")]
    monkeypatch.setattr(pipeline, "observers", observe)
    runpy.run_path(ROOT / "examples/bert_layer.py")["main"](shapes=[(3, 37)])
    said = capsys.readouterr().out
    assert said.count("3 x 37 tokens equal NumPy's") == 2
    assert "the widest index has 64 bits" in said
    assert sum(schedules) >= 2  # the run and the report did get the schedule


@pytest.mark.parametrize("name", te_versus_loops.CASES)
def test_both_sides_of_the_benchmark_agree(name):
    te_versus_loops.prepared(name)  # which exits if they do not


def test_the_manual_names_everything():
    for page, module in ("te.md", te), ("operators.md", te.ops):
        quoted = re.findall(r"`(?:te\.|ops\.)?(\w+)", (ROOT / "docs" / page).read_text())
        assert {*module.__all__} - {*quoted} == set()
