"""Kernels that were written only after the scheduler had been tuned."""

import math

import numpy as np


def rms_norm(x, gain, out):
    for i in range(x.shape[0]):
        squares = np.float32(0)
        for j in range(x.shape[1]):
            squares += x[i, j] * x[i, j]
        scale = np.float32(1) / math.sqrt(squares / np.float32(x.shape[1]) + np.float32(1e-6))
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] * scale * gain[j]


def cross_entropy(x, labels, out):
    for i in range(x.shape[0]):
        top = x[i, 0]
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        total = np.float32(0)
        for j in range(x.shape[1]):
            total += math.exp(x[i, j] - top)
        out[i] = math.log(total) + top - x[i, labels[i]]


def depthwise(x, w, out):
    for c in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                total = np.float32(0)
                for di in range(3):
                    for dj in range(3):
                        if 0 <= i + di - 1 < x.shape[1] and 0 <= j + dj - 1 < x.shape[2]:
                            total += x[c, i + di - 1, j + dj - 1] * w[c, di, dj]
                out[c, i, j] = total


def space_to_depth(x, out):
    for c in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                out[c, i, j] = x[c // 4, 2 * i + c // 2 % 2, 2 * j + c % 2]


def zero_pad(x, out):
    for c in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                if 2 <= i < x.shape[1] + 2 and 2 <= j < x.shape[2] + 2:
                    out[c, i, j] = x[c, i - 2, j - 2]
                else:
                    out[c, i, j] = 0


def attention_scores(q, k, out):
    for h in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                total = np.float32(0)
                for d in range(q.shape[2]):
                    total += q[h, i, d] * k[h, j, d]
                out[h, i, j] = total * np.float32(0.125)


def erode(x, out):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            least = x[i, j]
            for di in range(-1, 2):
                for dj in range(-1, 2):
                    row = min(max(i + di, 0), x.shape[0] - 1)
                    least = min(least, x[row, min(max(j + dj, 0), x.shape[1] - 1)])
            out[i, j] = least


def blend(front, back, alpha, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            a = np.int32(alpha[i, j])
            out[i, j] = (np.int32(front[i, j]) * a + np.int32(back[i, j]) * (255 - a) + 127) // 255


def halve(x, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = 2
            for di in range(2):
                for dj in range(2):
                    total += np.int32(x[2 * i + di, 2 * j + dj])
            out[i, j] = total // 4


def take_along_rows(x, ids, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = x[i, ids[i, j]]


def wave_step(u, before, speed, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            here = u[i + 2, j + 2]
            near = u[i + 1, j + 2] + u[i + 3, j + 2] + u[i + 2, j + 1] + u[i + 2, j + 3]
            far = u[i, j + 2] + u[i + 4, j + 2] + u[i + 2, j] + u[i + 2, j + 4]
            bend = np.float32(4 / 3) * near - np.float32(1 / 12) * far - np.float32(5) * here
            out[i, j] = np.float32(2) * here - before[i, j] + speed[i, j] * bend


def requantize(x, multiplier, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = min(max((x[i, j] * multiplier[j] + 32768) >> 16, -128), 127)


def column_variance(x, out):
    for j in range(x.shape[1]):
        mean = np.float32(0)
        for i in range(x.shape[0]):
            mean += x[i, j]
        mean /= np.float32(x.shape[0])
        squares = np.float32(0)
        for i in range(x.shape[0]):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        out[j] = squares / np.float32(x.shape[0])


def csr_matmul(starts, columns, values, x, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = np.float32(0)
            for k in range(starts[i], starts[i + 1]):
                total += values[k] * x[columns[k], j]
            out[i, j] = total
