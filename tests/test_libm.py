"""lower/libm, which stands in for C's math library on Vulkan, Metal, Hexagon and ARM."""

import numpy as np
import pytest
from test_floats import assert_identical, mapped
from test_vulkan import anywhere, is_normal, on_floats

ULPS = dict.fromkeys("exp log log2 log10 hypot nextafter remainder".split(), 2)
ULPS |= dict.fromkeys("exp2 expm1 log1p sin cos tanh sinh cosh asinh acosh atanh erf".split(), 4)
ULPS |= dict.fromkeys("cbrt asin acos atan atan2 pow".split(), 4)
ULPS |= {"tan": 8, "gamma": 8, "lgamma": 8, "erfc": 16}


@pytest.mark.parametrize(
    "target",
    ["vulkan", "aarch64", *(pytest.param(t, marks=pytest.mark.slow) for t in ("hexagon", "arm"))],
)
@on_floats
@pytest.mark.parametrize("name", ULPS)
def test_math_is_within_the_documented_ulps(name, dtype, target):
    rng, count = np.random.default_rng(0), 4000 if target == "vulkan" else 500
    near = [rng.uniform(-reach, reach, (2, count)) for reach in (1, 2, 6, 40, 180, 760)]
    steep = rng.uniform(0.6, 1.5, count), rng.uniform(-2, 2, count) * np.finfo(dtype).maxexp
    whole, axes = rng.integers(-30, 30, (2, 500)), np.arange(2000).reshape(2, -1) * (np.pi / 2)
    tiny = np.finfo(dtype).tiny * rng.uniform(-2, 2, (2, count)) ** 9
    chosen = (np.array(v, dtype) for v in (*near, steep, whole, axes, tiny, [tiny[0], steep[0]]))
    x, y = np.hstack([anywhere(rng, dtype, 5 * count), *chosen])
    is_binary = name in ("hypot", "nextafter", "remainder", "atan2", "pow")
    call = f"math.{name}(x[i], y[i])" if is_binary else f"math.{name}(x[i])"
    with np.errstate(all="ignore"):
        wide = dtype if name == "nextafter" else float
        exact = mapped(call, x.astype(wide), y.astype(wide))
        ours, rounded = mapped(call, x, y, target=target), exact.astype(dtype)
        kept = is_normal(np.array([x, y, rounded])).all(0) | (target != "vulkan")
        is_odd = ~np.isfinite(rounded) | (exact == 0)
        assert_identical(ours[kept & is_odd], rounded[kept & is_odd])
        # Near its zeros, lgamma is a difference of larger terms.
        unit = np.spacing(np.maximum(np.abs(rounded), dtype(name == "lgamma")) / 2) * 2
        unit = np.maximum(unit, np.finfo(dtype).smallest_subnormal)
        errors = (np.abs(ours - exact) / unit)[kept & ~is_odd]
    worst = np.argmax(errors)
    assert errors[worst] <= ULPS[name], (x[kept & ~is_odd][worst], y[kept & ~is_odd][worst])
