"""PyTorch's own operators. They write into the given output wherever one can."""

import functools

import numpy as np
import torch
from torch.nn import functional as F

torch.set_grad_enabled(False)


def add(a, b, out):
    return torch.add(a, b, out=out)


add_int8 = add_views = add


def transpose(x, out):
    return out.copy_(x.T)


def to_nhwc(x, out):
    return out.copy_(x.permute(0, 2, 3, 1))


def avg_pool(x, out):
    return out.copy_(F.avg_pool2d(x.float(), 3, 1, 1, count_include_pad=False))


def flat_upsample(x, height, width, out):
    return F.interpolate(x[None], (height, width))


def periodic_stencil(u, out):
    rolled = [u.roll(shift, axis) for axis in range(3) for shift in (-1, 1)]
    return torch.sub(sum(rolled[1:], rolled[0]), u, alpha=6, out=out)


def clamped_blur(x, out):
    return F.avg_pool2d(F.pad(x[None], (2, 2, 2, 2), mode="replicate"), 5, 1)


def embedding(table, ids, out):
    return torch.index_select(table, 0, ids, out=out)


def softmax(x, out):
    return torch.softmax(x, 1, out=out)


def row_argmax(x, out):
    return torch.argmax(x, 1, out=out)


def column_sum(x, out):
    return torch.sum(x, 0, out=out)


def matmul(a, b, out):
    return torch.mm(a, b, out=out)


def reflect_pad(x, out):
    return torch.ops.aten.reflection_pad2d.out(x, (3, 3, 3, 3), out=out)


def max_pool(x, out):
    rows = torch.maximum(x[:, ::2], x[:, 1::2])
    return torch.maximum(rows[..., ::2], rows[..., 1::2], out=out)


def conv2d(x, w, out):
    return F.conv2d(x[None], w)


def bilinear(x, out):
    return F.interpolate(x[None], out.shape[1:], mode="bilinear", align_corners=True)


def layer_norm(x, gain, bias, out):
    return F.layer_norm(x, x.shape[1:], gain, bias)


def gelu(x, out):
    return F.gelu(x, approximate="tanh", out=out)


def histogram(x, out):
    return torch.bincount(x, minlength=len(out))


def scatter_add(x, ids, out):
    return out.zero_().index_add_(0, ids.long(), x)


@functools.cache
def _sparse(starts, columns, values):
    return torch.sparse_csr_tensor(starts, columns, values, (len(starts) - 1,) * 2)


def csr_matvec(starts, columns, values, x, out):
    return torch.mv(_sparse(starts, columns, values), x, out=out)


def int8_matmul(a, b, out):
    return torch._int_mm(a, b, out=out)


def to_gray(rgb, out):
    red, green, blue = rgb.int().unbind(2)
    return out.copy_((77 * red + 150 * green + 29 * blue + 128) >> 8)


def sobel(x, out):
    x = x.short()
    across, down = x[:, 2:] - x[:, :-2], x[2:] - x[:-2]
    across = across[:-2] + 2 * across[1:-1] + across[2:]
    down = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    return out.copy_((across.abs() + down.abs()).clamp(max=255))


def scale_channels(x, gain, out):
    return torch.mul(x, gain, out=out)


def count_positive(x, out):
    return torch.count_nonzero(x > 0)


def rms_norm(x, gain, out):
    return F.rms_norm(x, x.shape[1:], gain, 1e-6)


def cross_entropy(x, labels, out):
    return F.cross_entropy(x, labels, reduction="none")


def depthwise(x, w, out):
    return F.conv2d(x[None], w[:, None], padding=1, groups=len(w))


def space_to_depth(x, out):
    return torch.ops.aten.pixel_unshuffle(x, 2)


def zero_pad(x, out):
    return F.pad(x, (2, 2, 2, 2))


def attention_scores(q, k, out):
    return torch.baddbmm(out, q, k.mT, beta=0, alpha=0.125, out=out)


def erode(x, out):
    x = F.pad(x[None], (1, 1, 1, 1), mode="replicate")[0]
    x = torch.minimum(torch.minimum(x[:-2], x[1:-1]), x[2:])
    return torch.minimum(torch.minimum(x[:, :-2], x[:, 1:-1]), x[:, 2:], out=out)


def blend(front, back, alpha, out):
    alpha = alpha.int()
    return out.copy_((front * alpha + back * (255 - alpha) + 127) // 255)


def halve(x, out):
    rows = x[::2].short() + x[1::2]
    return out.copy_((rows[:, ::2] + rows[:, 1::2] + 2) >> 2)


def take_along_rows(x, ids, out):
    return torch.gather(x, 1, ids, out=out)


def wave_step(u, before, speed, out):
    here = u[2:-2, 2:-2]
    near = u[1:-3, 2:-2] + u[3:-1, 2:-2] + u[2:-2, 1:-3] + u[2:-2, 3:-1]
    far = u[:-4, 2:-2] + u[4:, 2:-2] + u[2:-2, :-4] + u[2:-2, 4:]
    return torch.addcmul(2 * here - before, speed, 4 / 3 * near - far / 12 - 5 * here, out=out)


def requantize(x, multiplier, out):
    return out.copy_(((x * multiplier + 32768) >> 16).clamp(-128, 127))


def column_variance(x, out):
    return torch.mean((x - x.mean(0)).square(), 0, out=out)


def csr_matmul(starts, columns, values, x, out):
    return torch.mm(_sparse(starts, columns, values), x, out=out)


def tensors(arguments):
    """None if an array has a negative stride, which torch cannot take."""
    if any(min(getattr(arg, "strides", (0,))) < 0 for arg in arguments):
        return None
    return [torch.from_numpy(arg) if isinstance(arg, np.ndarray) else arg for arg in arguments]


def prepare(name, case, arguments):
    args = tensors(arguments)
    return args and functools.partial(globals()[name], *args)
