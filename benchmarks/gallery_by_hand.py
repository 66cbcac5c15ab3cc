"""The gallery's kernels with no small arrays and no complex numbers, as Numba runs them best."""

import math

import numpy as np

import narrowgauge as ng

SOFTENING, INFLOW, FAR = 0.05, 0.1, 30.0
EX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
EY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])
WEIGHT = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


@ng.kernel
def mandelbrot(centre, span, limit, times):
    height, width = times.shape
    pixel = span / width
    for row in ng.prange(height):
        for column in range(width):
            a = centre.real + (column - width / 2) * pixel
            b = centre.imag + (height / 2 - row) * pixel
            x, y, steps = 0.0, 0.0, 0
            while steps < limit and x * x + y * y <= 256:
                x, y = x * x - y * y + a, 2 * x * y + b
                steps += 1
            size = x * x + y * y
            times[row, column] = steps - math.log2(math.log2(size) / 2) if size > 256 else limit


@ng.kernel
def advance(pos, vel, mass, dt):
    for i in ng.prange(len(pos)):
        ax = ay = az = np.float32(0)
        for j in range(len(pos)):
            dx, dy, dz = pos[j, 0] - pos[i, 0], pos[j, 1] - pos[i, 1], pos[j, 2] - pos[i, 2]
            r2 = dx * dx + dy * dy + dz * dz + np.float32(SOFTENING**2)
            scale = mass[j] / (r2 * np.sqrt(r2))
            ax, ay, az = ax + scale * dx, ay + scale * dy, az + scale * dz
        vel[i, 0] += dt * ax
        vel[i, 1] += dt * ay
        vel[i, 2] += dt * az
    for i in range(len(pos)):
        for k in range(3):
            pos[i, k] += dt * vel[i, k]


def equilibrium(k, density, ux, uy):
    along = EX[k] * ux + EY[k] * uy
    return WEIGHT[k] * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2))


@ng.kernel
def step(f, solid, omega, new):
    _, height, width = f.shape
    for y in ng.prange(height):
        up, down = (y - 1) % height, (y + 1) % height
        for x in range(width):
            left, right = x - 1 if x > 0 else width - 1, x + 1 if x < width - 1 else 0
            cell = (
                f[0, y, x], f[1, y, left], f[2, up, x], f[3, y, right], f[4, down, x],
                f[5, up, left], f[6, up, right], f[7, down, right], f[8, down, left],
            )  # fmt: skip
            c0, c1, c2, c3, c4, c5, c6, c7, c8 = cell
            density = c0 + c1 + c2 + c3 + c4 + c5 + c6 + c7 + c8
            ux = (c1 - c3 + c5 - c6 - c7 + c8) / density
            uy = (c2 - c4 + c5 + c6 - c7 - c8) / density
            for k in range(9):
                if solid[y, x]:
                    new[k, y, x] = cell[OPPOSITE[k]]
                elif x == 0:
                    new[k, y, x] = equilibrium(k, 1.0, INFLOW, 0.0)
                else:
                    new[k, y, x] = cell[k] + omega * (equilibrium(k, density, ux, uy) - cell[k])


def unit(x, y, z):
    length = math.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length


def distance(x, y, z):
    ball = math.sqrt((x - 0.6) ** 2 + (y - 1.1) ** 2 + z**2) - 0.7
    ring = math.sqrt((math.sqrt((x + 0.3) ** 2 + z**2) - 1.2) ** 2 + (y - 0.6) ** 2) - 0.25
    melt = max(0.5 - abs(ball - ring), 0.0)
    return min(min(ball, ring) - melt**2 / 2, y)


def march(x, y, z, dx, dy, dz):
    travelled, steps = 0.0, 0
    while travelled < FAR and steps < 200:
        gap = distance(x + travelled * dx, y + travelled * dy, z + travelled * dz)
        if gap < 1e-3:
            break
        travelled += gap
        steps += 1
    return travelled


@ng.kernel
def render(image):
    height, width, _ = image.shape
    for row in ng.prange(height):
        for column in range(width):
            dx, dy, dz = unit((column - width / 2) / height, 0.3 - row / height, 1.0)
            depth = march(0.0, 1.7, -4.2, dx, dy, dz)
            red, green, blue = 0.62, 0.76, 0.95
            if depth < FAR:
                x, y, z = depth * dx, 1.7 + depth * dy, -4.2 + depth * dz
                nx, ny, nz = unit(
                    distance(x + 1e-4, y, z) - distance(x - 1e-4, y, z),
                    distance(x, y + 1e-4, z) - distance(x, y - 1e-4, z),
                    distance(x, y, z + 1e-4) - distance(x, y, z - 1e-4),
                )
                light = max(-0.48 * nx + 0.8 * ny - 0.36 * nz, 0.0)
                if march(x + 0.01 * nx, y + 0.01 * ny, z + 0.01 * nz, -0.48, 0.8, -0.36) < FAR:
                    light = 0.0
                if y > 0.01:
                    shade = 0.2 + 0.8 * light
                    r, g, b = 0.9 * shade, 0.35 * shade, 0.2 * shade
                else:
                    tile = (math.floor(x) + math.floor(z)) % 2
                    r = g = b = (0.5 + 0.3 * tile) * (0.3 + 0.7 * light)
                clear = math.exp(-0.004 * depth**2)
                red += (r - red) * clear
                green += (g - green) * clear
                blue += (b - blue) * clear
            image[row, column, 0] = math.sqrt(red)
            image[row, column, 1] = math.sqrt(green)
            image[row, column, 2] = math.sqrt(blue)
