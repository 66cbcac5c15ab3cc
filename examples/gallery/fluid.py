"""A stream sheds vortices behind a cylinder, by the lattice-Boltzmann method.

Each cell holds how much fluid moves in each of nine directions.
"""

import numpy as np
from PIL import Image

import narrowgauge as ng

EX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
EY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])
WEIGHT = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
INFLOW = 0.1


def equilibrium(k, density, ux, uy):
    along = EX[k] * ux + EY[k] * uy
    return WEIGHT[k] * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2))


@ng.kernel
def step(f, solid, omega, new):
    """Pulls fluid in from each cell's neighbours, and relaxes it towards equilibrium."""
    _, height, width = f.shape
    for y in ng.prange(height):
        for x in range(width):
            cell = np.empty(9)
            for k in range(9):
                cell[k] = f[k, (y - EY[k]) % height, (x - EX[k]) % width]
            density = cell.sum()
            ux = (cell * EX).sum() / density
            uy = (cell * EY).sum() / density
            for k in range(9):
                if solid[y, x]:
                    new[k, y, x] = cell[OPPOSITE[k]]
                elif x == 0:
                    new[k, y, x] = equilibrium(k, 1.0, INFLOW, 0.0)
                else:
                    new[k, y, x] = cell[k] + omega * (equilibrium(k, density, ux, uy) - cell[k])


def channel(height, width):
    """A steady stream with a ripple in it, and a cylinder a little off its middle."""
    y, x = np.mgrid[:height, :width]
    solid = np.hypot(x - width / 6, y - height * 0.48) < height / 12
    ripple = 0.02 * np.sin(x * 12 / width)
    return np.stack([equilibrium(k, 1.0, INFLOW, ripple) for k in range(9)]), solid


def main(path="fluid.png", height=200, steps=8000):
    f, solid = channel(height, 3 * height)
    new = np.empty_like(f)
    for _ in range(steps):
        step(f, solid, 1.85, new)
        f, new = new, f
    ux, uy = np.tensordot([EX, EY], f, 1) / f.sum(axis=0)
    spin = np.clip((np.gradient(uy, axis=1) - np.gradient(ux, axis=0)) * 80, -1, 1)
    colours = 255 * (1 - np.stack([np.maximum(-spin, 0), abs(spin), np.maximum(spin, 0)], -1))
    colours[solid] = 60
    Image.fromarray(colours.astype(np.uint8)).save(path)
    print(f"{path}: the fastest flow is {np.hypot(ux, uy).max() / INFLOW:.2f} times the inflow")


if __name__ == "__main__":
    main()
