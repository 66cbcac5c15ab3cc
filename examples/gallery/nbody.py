"""Two discs of stars fall through each other. Every star pulls on every other."""

import numpy as np
from PIL import Image

import narrowgauge as ng

SOFTENING = 0.05  # keeps the pull finite when two stars meet


@ng.kernel
def advance(pos, vel, mass, dt):
    """One step of the symplectic Euler method, in place."""
    for i in ng.prange(len(pos)):
        pull = np.zeros(3, pos.dtype)
        for j in range(len(pos)):
            d = pos[j] - pos[i]
            r2 = np.sum(d * d) + SOFTENING**2
            pull += mass[j] / (r2 * np.sqrt(r2)) * d
        vel[i] += dt * pull
    pos += dt * vel


@ng.kernel
def energy(pos, vel, mass):
    total = 0.0
    for i in ng.prange(len(pos)):
        total += 0.5 * mass[i] * np.sum(vel[i] ** 2)
        for j in range(i):
            d = pos[j] - pos[i]
            total -= mass[i] * mass[j] / np.sqrt(np.dot(d, d) + SOFTENING**2)
    return total


def galaxies(stars, dtype=np.float32):
    """Positions, velocities and masses. The first star of each disc is its heavy centre."""
    rng = np.random.default_rng(0)
    radius, angle = rng.uniform(0.15, 1, stars), rng.uniform(0, 2 * np.pi, stars)
    outward = np.column_stack([np.cos(angle), np.sin(angle), rng.normal(0, 0.02, stars)])
    pos = outward * radius[:, None]
    vel = np.cross([0, 0, 1], outward) / np.sqrt(radius)[:, None]
    mass = np.full(stars, 0.1 / stars)
    pos[:2], vel[:2], mass[:2] = 0, 0, 1
    side = np.where(np.arange(stars) % 2, 1, -1)[:, None]
    pos, vel = pos + side * [2, -0.9, 0], vel + side * [-0.45, 0, 0]
    return pos.astype(dtype), vel.astype(dtype), mass.astype(dtype)


def main(path="nbody.png", stars=4096, steps=1200):
    pos, vel, mass = galaxies(stars)
    before = energy(pos, vel, mass)
    for _ in range(steps):
        advance(pos, vel, mass, 0.005)
    counts, *_ = np.histogram2d(pos[:, 1], pos[:, 0], (400, 600), [(-3, 3), (-4.5, 4.5)])
    Image.fromarray(np.minimum(counts * 200, 255).astype(np.uint8)).save(path)
    print(f"{path}: the energy went from {before:.4f} to {energy(pos, vel, mass):.4f}")


if __name__ == "__main__":
    main()
