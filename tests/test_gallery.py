"""The programs of examples/gallery run, and their kernels do what Python does with their source."""

import gallery
import gallery_by_hand
import numpy as np
import pytest
from PIL import Image

# Sizes at which a launch gets the variant that a large one would, and its vectors have tails.
SIZES = {
    "mandelbrot": 21,
    "advance": 37,
    "step": 7,
    "render": 19,
    "count_entries": 50,
    "fill_entries": 50,
}


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.parametrize("name", gallery.CASES)
def test_as_python(name, target):
    home, arguments, _ = gallery.CASES[name]
    kernel = getattr(gallery.program(home), name)
    ours, theirs = arguments(SIZES[name]), arguments(SIZES[name])
    assert kernel.on(target)(*ours) == kernel.python_function(*theirs)
    is_close = np.isclose(gallery.numbers(ours), gallery.numbers(theirs), 1e-5, 1e-6)
    assert is_close.mean() >= (0.98 if name == "mandelbrot" else 1)  # chaos magnifies rounding


@pytest.mark.parametrize("name", ["mandelbrot", "advance", "step", "render"])
def test_the_forms_by_hand_agree(name):
    kernels = getattr(gallery.program(gallery.CASES[name][0]), name), getattr(gallery_by_hand, name)
    gallery.prepared(name, SIZES[name], [k.python_function for k in kernels])  # or it exits


@pytest.mark.parametrize(
    ("name", "sizes", "said"),
    [
        ("mandelbrot", {"width": 60}, "of the picture is in the set"),
        ("nbody", {"stars": 64, "steps": 10}, "the energy went from"),
        ("fluid", {"height": 12, "steps": 20}, "times the inflow"),
        ("raymarch", {"width": 30}, "600 rays"),
    ],
)
def test_the_pictures(name, sizes, said, tmp_path, capsys):
    gallery.program(name).main(path := tmp_path / "picture.png", **sizes)
    assert said in capsys.readouterr().out
    assert np.asarray(Image.open(path)).std() > 1


def test_the_energy():
    nbody = gallery.program("nbody")
    pos, vel, mass = nbody.galaxies(64)
    gaps = np.sqrt(((pos[:, None] - pos) ** 2).sum(axis=2) + nbody.SOFTENING**2)
    expected = (mass * (vel**2).sum(axis=1)).sum() / 2 - np.tril(
        np.outer(mass, mass) / gaps, -1
    ).sum()
    assert nbody.energy(pos, vel, mass) == pytest.approx(expected, 1e-5)


def test_the_sparse_product(capsys):
    def dense(starts, columns, values):
        matrix = np.zeros((50, 50))
        matrix[np.repeat(np.arange(50), np.diff(starts)), columns] = values
        return matrix

    sparse = gallery.program("sparse")
    knows = sparse.network(50)
    assert np.array_equal(dense(*sparse.multiply(knows, knows, 50)), dense(*knows) @ dense(*knows))
    sparse.main(50)
    assert "50 people reach" in capsys.readouterr().out
