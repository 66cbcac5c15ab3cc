"""Halide, scheduled by hand, on the kinds of kernel that it is made for.

Its axes run from the innermost out, the reverse of NumPy's. Each pipeline gets a `Plan` for its
size: threads only where they pay, and no vector or tile wider than the output.
"""

import functools

import halide as hl
import numpy as np

x, y, z, n, xi, yi, zi, t = (hl.Var(name) for name in "x y z n xi yi zi t".split())
TYPES = {"float32": hl.Float(32), "int32": hl.Int(32), "uint8": hl.UInt(8), "int8": hl.Int(8)}


class Plan:
    def __init__(self, out, is_large):
        self.extents, self.is_large = out.shape[::-1], is_large

    def most(self, axis, wanted):
        return min(wanted, 1 << self.extents[axis].bit_length() - 1)

    def threads(self, f, var):
        return f.parallel(var) if self.is_large else f

    def rows(self, f, lanes=16):
        """Vectors along each row, and threads over strips of rows."""
        f.vectorize(x, self.most(0, lanes))
        if f.dimensions() == 2:
            return self.threads(f.split(y, y, yi, self.most(1, 32)), y)
        f.split(y, y, yi, self.most(1, 64)).fuse(y, z, t)
        return self.threads(f, t)


def defined(value, *axes):
    f = hl.Func()
    f[axes] = value
    return f


def transposed(plan, source, f, outer):
    side = min(plan.most(0, 8), plan.most(1, 8))
    f.tile(x, y, xi, yi, side, side).vectorize(xi).unroll(yi)
    staged = source.in_()
    staged.compute_at(f, x).vectorize(staged.args()[0])
    staged.unroll(staged.args()[1 if outer is y else 2])
    return plan.threads(f, outer)


def transpose(plan, a):
    source = defined(a[x, y], x, y)
    return transposed(plan, source, defined(source[y, x], x, y), y)


def to_nhwc(plan, a):
    source = defined(a[x, y, z, n], x, y, z, n)
    f = defined(source[y, z, x, n], x, y, z, n)
    return transposed(plan, source, f.fuse(z, n, t), t)


def avg_pool(plan, a):
    padded = hl.BoundaryConditions.constant_exterior(a, 0)
    total = sum(padded[x + dx, y + dy, z] for dx in (-1, 0, 1) for dy in (-1, 0, 1))
    wide, high = (
        hl.min(v + 1, e - 1) - hl.max(v - 1, 0) + 1 for v, e in ((x, a.width()), (y, a.height()))
    )
    return plan.rows(defined(hl.i32(hl.floor(hl.f32(total) / hl.f32(wide * high))), x, y, z))


def periodic_stencil(plan, a):
    u = hl.BoundaryConditions.repeat_image(a)
    around = sum(u[x + d, y, z] + u[x, y + d, z] + u[x, y, z + d] for d in (-1, 1))
    return plan.rows(defined(around - 6 * a[x, y, z], x, y, z), 8)


def clamped_blur(plan, a):
    edge = hl.BoundaryConditions.repeat_edge(a)
    columns = defined(sum(edge[x, y + d] for d in range(-2, 3)), x, y)
    f = plan.rows(defined(sum(columns[x + d, y] for d in range(-2, 3)) * hl.f32(0.04), x, y))
    columns.compute_at(f, yi).vectorize(x, 16)
    return f


def matmul(plan, a, b):
    k = hl.RDom([(0, a.width())])
    total = defined(hl.f32(0), x, y)
    total[x, y] += a[k.x, y] * b[x, k.x]
    f = defined(total[x, y], x, y)
    f.tile(x, y, xi, yi, plan.most(0, 64), 6).vectorize(xi).unroll(yi).reorder(xi, yi, y, x)
    total.compute_at(f, y).vectorize(x).unroll(y)
    total.update().reorder(x, y, k.x).vectorize(x).unroll(y)
    if plan.extents[1] > 256:
        packed = b.in_()
        packed.compute_at(f, x).vectorize(packed.args()[0])
    return plan.threads(f, x)


def max_pool(plan, a):
    rows = [hl.max(a[2 * x, 2 * y + d, z], a[2 * x + 1, 2 * y + d, z]) for d in (0, 1)]
    return plan.rows(defined(hl.max(*rows), x, y, z))


def conv2d(plan, a, w):
    r = hl.RDom([(0, 3), (0, 3), (0, w.dim(2).extent())])
    total = defined(hl.f32(0), x, y, z)
    total[x, y, z] += a[x + r.x, y + r.y, r.z] * w[r.x, r.y, r.z, z]
    f = defined(total[x, y, z], x, y, z)
    f.split(x, x, xi, plan.most(0, 64)).split(z, z, zi, 5).reorder(xi, zi, z, x, y)
    f.vectorize(xi).unroll(zi)
    total.compute_at(f, z).vectorize(x).unroll(z)
    total.update().reorder(x, z, r.x, r.y, r.z).vectorize(x).unroll(z).unroll(r.x)
    return plan.threads(f, y)


def bilinear(plan, a):
    def between(at, extent, out_extent):
        position = hl.f32(at) * hl.f32(hl.f64(extent - 1) / (out_extent - 1))
        first = hl.clamp(hl.i32(position), 0, extent - 2)
        return first, position - first

    left, right = between(x, a.width(), plan.extents[0])
    top, down = between(y, a.height(), plan.extents[1])
    rows = defined(hl.lerp(a[left, y, z], a[left + 1, y, z], right), x, y, z)
    f = plan.rows(defined(hl.lerp(rows[x, top, z], rows[x, top + 1, z], down), x, y, z))
    rows.compute_at(f, t).vectorize(x, plan.most(0, 16))
    return f


def to_gray(plan, a):
    a.dim(0).set_bounds(0, 3).dim(1).set_stride(3)
    red, green, blue = (hl.u16(a[c, x, y]) for c in range(3))
    return plan.rows(defined(hl.u8((77 * red + 150 * green + 29 * blue + 128) >> 8), x, y), 64)


def sobel(plan, a):
    p = defined(hl.i16(a[x, y]), x, y)
    across = sum(k * (p[x + 2, y + d] - p[x, y + d]) for d, k in enumerate((1, 2, 1)))
    down = sum(k * (p[x + d, y + 2] - p[x + d, y]) for d, k in enumerate((1, 2, 1)))
    return plan.rows(defined(hl.u8(hl.min(hl.abs(across) + hl.abs(down), 255)), x, y), 64)


def depthwise(plan, a, w):
    padded = hl.BoundaryConditions.constant_exterior(a, 0)
    taps = (padded[x + i - 1, y + j - 1, z] * w[i, j, z] for j in range(3) for i in range(3))
    return plan.rows(defined(sum(taps), x, y, z))


def erode(plan, a):
    edge = hl.BoundaryConditions.repeat_edge(a)
    columns = defined(hl.min(edge[x, y - 1], edge[x, y], edge[x, y + 1]), x, y)
    f = plan.rows(defined(hl.min(columns[x - 1, y], columns[x, y], columns[x + 1, y]), x, y), 64)
    columns.compute_at(f, yi).vectorize(x, plan.most(0, 32))
    return f


def blend(plan, front, back, alpha):
    weight = hl.u16(alpha[x, y])
    mixed = hl.u16(front[x, y]) * weight + hl.u16(back[x, y]) * (255 - weight)
    return plan.rows(defined(hl.u8((mixed + 127) // 255), x, y), 64)


def halve(plan, a):
    total = sum(hl.u16(a[2 * x + i, 2 * y + j]) for j in (0, 1) for i in (0, 1))
    return plan.rows(defined(hl.u8((total + 2) >> 2), x, y), 64)


def wave_step(plan, u, before, speed):
    def ring(d):
        return u[x + 2 - d, y + 2] + u[x + 2 + d, y + 2] + u[x + 2, y + 2 - d] + u[x + 2, y + 2 + d]

    here = u[x + 2, y + 2]
    bend = hl.f32(4 / 3) * ring(1) - hl.f32(1 / 12) * ring(2) - 5 * here
    return plan.rows(defined(2 * here - before[x, y] + speed[x, y] * bend, x, y))


def prepare(name, case, arguments):
    if name not in globals():
        return None
    *arrays, out = arguments
    inputs = [hl.ImageParam(TYPES[array.dtype.name], array.ndim) for array in arrays]
    plan = Plan(out, sum(array.nbytes for array in arguments) > 60_000)
    target = hl.get_host_target().with_feature(hl.TargetFeature.NoAsserts)
    compiled = globals()[name](plan, *inputs).compile_to_callable(inputs, target)
    return functools.partial(compiled, *(hl.Buffer(np.asarray(array)) for array in arguments))
