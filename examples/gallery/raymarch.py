"""A ring melts into a ball above a chequered floor, drawn by marching rays up to the surface."""

import math

import numpy as np
from PIL import Image

import narrowgauge as ng

EYE = np.array([0.0, 1.7, -4.2])
SUN = np.array([-0.48, 0.8, -0.36])
SKY = np.array([0.62, 0.76, 0.95])
CLAY = np.array([0.9, 0.35, 0.2])
FAR = 30.0


def unit(v):
    return v / np.linalg.norm(v)


def distance(p):
    """How far a point is from the nearest surface."""
    x, y, z = p
    ball = np.linalg.norm(p - np.array([0.6, 1.1, 0.0])) - 0.7
    ring = math.hypot(math.hypot(x + 0.3, z) - 1.2, y - 0.6) - 0.25
    melt = max(0.5 - abs(ball - ring), 0.0)
    return min(min(ball, ring) - melt**2 / 2, y)


def march(start, direction):
    """How far a ray goes. It cannot hit anything within `distance`, so it jumps that far."""
    travelled, steps = 0.0, 0
    while travelled < FAR and steps < 200:
        gap = distance(start + travelled * direction)
        if gap < 1e-3:
            break
        travelled += gap
        steps += 1
    return travelled


def normal(p):
    slope = np.zeros(3)
    for axis in range(3):
        nudge = np.zeros(3)
        nudge[axis] = 1e-4
        slope[axis] = distance(p + nudge) - distance(p - nudge)
    return unit(slope)


@ng.kernel
def render(image):
    height, width, _ = image.shape
    for row in ng.prange(height):
        for column in range(width):
            ray = unit(np.array([(column - width / 2) / height, 0.3 - row / height, 1.0]))
            depth = march(EYE, ray)
            colour = SKY.copy()
            if depth < FAR:
                p = EYE + depth * ray
                facing = normal(p)
                light = max(np.dot(facing, SUN), 0.0)
                if march(p + 0.01 * facing, SUN) < FAR:
                    light = 0.0
                if p[1] > 0.01:
                    paint = CLAY * (0.2 + 0.8 * light)
                else:
                    tile = (math.floor(p[0]) + math.floor(p[2])) % 2
                    paint = np.full(3, (0.5 + 0.3 * tile) * (0.3 + 0.7 * light))
                colour += (paint - SKY) * math.exp(-0.004 * depth**2)
            image[row, column] = np.sqrt(colour)


def main(path="raymarch.png", width=1200):
    image = np.empty((width * 2 // 3, width, 3))
    render(image)
    Image.fromarray((image * 255).astype(np.uint8)).save(path)
    print(f"{path}: {image[..., 0].size:,} rays")


if __name__ == "__main__":
    main()
