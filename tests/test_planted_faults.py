"""The list of planted faults still fits the source, and the tests catch each of them."""

import subprocess
import sys

import planted_faults
import pytest


@pytest.mark.parametrize("number", range(len(planted_faults.FAULTS)))
def test_a_fault_can_be_planted(number):
    file, old, new = planted_faults.FAULTS[number]
    assert old != new and new in planted_faults.planted(file, old, new)


@pytest.mark.slow
def test_every_fault_is_caught():
    subprocess.run([sys.executable, planted_faults.__file__], check=True)
