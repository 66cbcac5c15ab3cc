"""The Mandelbrot set, in the valley between its two largest bulbs."""

import math

import numpy as np
from PIL import Image

import narrowgauge as ng


def escape_time(c, limit):
    """How many steps z -> z*z + c takes to run away, with a fraction that smooths the bands."""
    z = 0j
    for step in range(limit):
        z = z * z + c
        if z.real * z.real + z.imag * z.imag > 256:
            return step + 1 - math.log2(math.log2(abs(z)))
    return limit


@ng.kernel
def mandelbrot(centre, span, limit, times):
    height, width = times.shape
    pixel = span / width
    for y in ng.prange(height):
        for x in range(width):
            c = centre + complex(x - width / 2, height / 2 - y) * pixel
            times[y, x] = escape_time(c, limit)


def main(path="mandelbrot.png", width=1200, limit=1000):
    times = np.empty((width * 2 // 3, width))
    mandelbrot(-0.7453 + 0.1127j, 0.0065, limit, times)
    colours = 127.5 + 127.5 * np.cos(np.sqrt(times)[..., None] * 0.6 + [0.0, 0.6, 1.0])
    colours[times == limit] = 0
    Image.fromarray(colours.astype(np.uint8)).save(path)
    print(f"{path}: {np.mean(times == limit):.0%} of the picture is in the set")


if __name__ == "__main__":
    main()
