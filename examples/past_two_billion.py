"""Runs a kernel over more than 2^31 elements, checks every one, and shows how it was compiled."""

import time

import numpy as np

import narrowgauge as ng


@ng.kernel
def stamp(pattern, image):
    """Repeats a pattern down an image, ever darker, and counts the bright pixels."""
    bright = 0
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            value = max(pattern[i % 7, j] - i // 1000, 0)
            image[i, j] = value
            if value >= 16:
                bright += 1
    return bright


pattern = np.random.default_rng(0).integers(0, 256, (7, 50_000), dtype=np.uint8)
image = np.empty((60_000, 50_000), np.uint8)

stamp.explain(pattern, image).show()
print()
for call in ("first", "second"):
    start = time.perf_counter()
    bright = stamp(pattern, image)
    print(f"{call} call: {time.perf_counter() - start:.2f} s on {ng.threads()} threads")

expected_bright = 0
for i, row in enumerate(image):
    if i % 1000 == 0:
        band = np.maximum(pattern, i // 1000) - i // 1000
        counts = (band >= 16).sum(axis=1).tolist()
    assert np.array_equal(row, band[i % 7]), f"row {i} is wrong"
    expected_bright += counts[i % 7]
assert bright == expected_bright > 2**31
print(f"All {image.size:,} pixels are right, and so is the count of {bright:,} bright ones.")
