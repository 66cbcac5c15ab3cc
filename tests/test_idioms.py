"""Short kernels in the styles that people bring from Numba and Taichi, beside plain Python."""

import cmath
import math
from typing import NamedTuple

import numpy as np
import pytest

import narrowgauge as ng

rng = np.random.default_rng(0)
POINTS, GRID = rng.random((40, 2)), rng.random((9, 12))
SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
CASES = []


def case(*args):
    return lambda function: CASES.append((function, args)) or function


@case(POINTS, POINTS[:3], np.zeros(40, np.int64))
def k_means(points, centres, labels):
    for _ in range(3):
        sums, counts = np.zeros_like(centres), np.zeros(len(centres))
        for i in ng.prange(len(points)):
            labels[i] = np.argmin(((centres - points[i]) ** 2).sum(axis=1))
        for point, label in zip(points, labels, strict=True):
            sums[label] += point
            counts[label] += 1
        centres = sums / counts[:, None]
    return centres


def lanczos(x):
    return np.sinc(x) * np.sinc(x / 2) if abs(x) < 2 else 0.0


@case(rng.integers(0, 256, (7, 8, 3), np.uint8), np.zeros((5, 11, 3), np.uint8))
def resize(image, out):
    height, width = image.shape[:2]
    for i, j in np.ndindex(out.shape[:2]):
        y, x = (i + 0.5) * height / out.shape[0] - 0.5, (j + 0.5) * width / out.shape[1] - 0.5
        colour, total = np.zeros(3), 0.0
        for row in range(math.floor(y) - 1, math.floor(y) + 3):
            for column in range(math.floor(x) - 1, math.floor(x) + 3):
                weight = lanczos(y - row) * lanczos(x - column)
                colour += (
                    weight * image[min(max(row, 0), height - 1), np.clip(column, 0, width - 1)]
                )
                total += weight
        out[i, j] = np.clip(colour / total, 0, 255).astype(np.uint8)


@case(POINTS * 0.6 + 0.2, POINTS[::-1], rng.random((40, 2, 2)), np.zeros((8, 8, 2)))
def particles_to_grid(x, v, affine, grid):
    for p in range(len(x)):
        base = (x[p] * 8 - 0.5).astype(np.int64)
        fx = x[p] * 8 - base
        w = [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]
        stress = affine[p] + np.eye(2) * np.trace(affine[p] @ affine[p].T)
        for i in range(3):
            for j in range(3):
                gap = (np.array([i, j]) - fx) / 8
                grid[base[0] + i, base[1] + j] += w[i][0] * w[j][1] * (v[p] + stress @ gap)


@case(GRID, 1e-2)
def jacobi(u, tolerance):
    error, steps = 1.0, 0
    while error > tolerance:
        old = u.copy()
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        u[0, :], u[:, -1] = 0, 1
        error = np.abs(u - old).max()
        steps += 1
    return steps


@case(rng.random(16) + 1j * rng.random(16))
def fft(a):
    n, j = a.size, 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j ^= bit
        if i < j:
            a[i], a[j] = a[j], a[i]
    size = 2
    while size <= n:
        turn = cmath.exp(-2j * math.pi / size)
        for block in a.reshape(-1, size):
            w = 1
            for k in range(size // 2):
                u, v = block[k], block[k + size // 2] * w
                block[k], block[k + size // 2] = u + v, u - v
                w *= turn
        size *= 2


@case(GRID[:5, :5] + np.eye(5), GRID[0, :5])
def solve(a, b):
    for k in range(len(b)):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[k], a[pivot] = a[pivot].copy(), a[k].copy()
        b[k], b[pivot] = b[pivot], b[k]
        for i in range(k + 1, len(b)):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]
    x = np.zeros_like(b)
    for i in range(len(b) - 1, -1, -1):
        x[i] = (b[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x


@case(GRID, np.sign(POINTS[:9, 0] - 0.5), np.zeros(12))
def logistic_regression(x, y, w):
    for _ in range(5):
        w -= np.dot((1.0 / (1.0 + np.exp(-y * np.dot(x, w))) - 1.0) * y, x)
    return w


@case(np.array([1.0, 1.0, 1.0]), np.zeros((20, 3)))
def lorenz(state, path):
    def slope(s):
        x, y, z = s
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    for t in range(len(path)):
        k1 = slope(state)
        k2 = slope(state + 0.005 * k1)
        state = state + 0.01 * k2
        path[t, :] = state


class Vec(NamedTuple):
    x: float
    y: float = 0.0

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __rmul__(self, scale):
        return Vec(x=scale * self.x, y=scale * self.y)

    def dot(self, other):
        return self.x * other.x + self.y * other.y

    @property
    def length(self):
        return math.sqrt(self.dot(self))


GRAVITY = Vec(0.0, -9.8)


@case(3.0, 20.0)
def thrown_ball(vx, vy):
    place, speed = Vec(0.0), Vec(vx, vy)
    while place.y >= 0:
        speed += 0.01 * (GRAVITY + -0.02 * speed.length * speed)
        place += 0.01 * speed
    return place.x


@case((GRID > 0.6).astype(np.int64), np.zeros((9, 12), np.int64))
def life(board, out):
    for i in range(1, board.shape[0] - 1):
        for j in range(1, board.shape[1] - 1):
            near = np.sum(board[i - 1 : i + 2, j - 1 : j + 2]) - board[i, j]
            out[i, j] = near == 3 or (near == 2 and board[i, j])


@case(GRID)
def edges(image):
    out = np.zeros((image.shape[0] - 2, image.shape[1] - 2))
    for i, j in np.ndindex(out.shape):
        patch = image[i : i + 3, j : j + 3]
        out[i, j] = np.hypot(np.sum(patch * SOBEL), np.sum(patch * SOBEL.T))
    out[out < 0.5] = 0
    return out.ravel()


@case(rng.random((10, 3)), rng.integers(0, 10, (6, 3)))
def mesh_area(vertices, faces):
    area = 0.0
    for face in faces:
        a, b, c = vertices[face]
        area += np.linalg.norm(np.cross(b - a, c - a)) / 2
    return area


@case(POINTS[:, 0], POINTS[:, 1])
def resample(weights, particles):
    edges = np.cumsum(weights / weights.sum())
    picks = np.searchsorted(edges, (np.arange(len(weights)) + 0.5) / len(weights))
    chosen = particles[picks]
    return chosen.mean(), chosen.std(), np.count_nonzero(picks[1:] != picks[:-1])


@case(np.zeros((6, 6), np.int64))
def newton_fractal(basins):
    roots = [cmath.rect(1, 2 * math.pi * k / 3) for k in range(3)]
    for i, y in enumerate(np.linspace(-1, 1.1, basins.shape[0])):
        for j, x in enumerate(np.linspace(-1, 1, basins.shape[1])):
            z = x + 1j * y
            for _ in range(40):
                z -= (z**3 - 1) / (3 * z**2)
            basins[i, j] = np.argmin([abs(z - root) for root in roots])


@pytest.mark.parametrize(("function", "args"), CASES, ids=[f.__name__ for f, _ in CASES])
def test_as_python(function, args):
    def copies():
        return [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]

    ours, theirs = copies(), copies()
    results = ng.kernel(function)(*ours), function(*theirs)
    for got, expected in (results, *zip(ours, theirs, strict=True)):
        if got is not None or expected is not None:
            np.testing.assert_allclose(got, expected, 1e-10, 1e-12)
