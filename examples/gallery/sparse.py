"""Friends of friends: the square of a sparse matrix, by Gustavson's method.

A matrix is in compressed rows: row i has `values[starts[i]:starts[i + 1]]`, in those `columns`.
"""

import numpy as np

import narrowgauge as ng


@ng.kernel
def count_entries(a, b, width, starts):
    """Finds where each row of the product starts, and returns the number of its entries."""
    a_starts, a_columns, _ = a
    b_starts, b_columns, _ = b
    last_row = np.full(width, -1)
    starts[0] = 0
    for i in range(len(a_starts) - 1):
        count = 0
        for k in a_columns[a_starts[i] : a_starts[i + 1]]:
            for j in b_columns[b_starts[k] : b_starts[k + 1]]:
                if last_row[j] != i:
                    last_row[j] = i
                    count += 1
        starts[i + 1] = starts[i] + count
    return starts[-1]


@ng.kernel
def fill_entries(a, b, width, product):
    """Sums each row of the product in a dense row, and keeps the columns that it touched."""
    a_starts, a_columns, a_values = a
    b_starts, b_columns, b_values = b
    starts, columns, values = product
    sums = np.zeros(width, values.dtype)
    seen = np.zeros(width, np.bool_)
    for i in range(len(a_starts) - 1):
        end = starts[i]
        for p in range(a_starts[i], a_starts[i + 1]):
            k = a_columns[p]
            for q in range(b_starts[k], b_starts[k + 1]):
                j = b_columns[q]
                sums[j] += a_values[p] * b_values[q]
                if not seen[j]:
                    seen[j] = True
                    columns[end] = j
                    end += 1
        for p in range(starts[i], end):
            j = columns[p]
            values[p], sums[j], seen[j] = sums[j], 0, False


def multiply(a, b, width):
    starts = np.empty(len(a[0]), np.int64)
    entries = count_entries(a, b, width, starts)
    product = starts, np.empty(entries, np.int32), np.empty(entries, a[2].dtype)
    fill_entries(a, b, width, product)
    return product


def network(people, friends=12):
    """Each person knows a few others, most of whom live nearby."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(people), friends)
    friend = (person + rng.standard_cauchy(person.size) * 40).astype(np.int64) % people
    person, friend = np.divmod(np.unique(person * people + friend), people)
    starts = np.searchsorted(person, np.arange(people + 1))
    return starts.astype(np.int32), friend.astype(np.int32), np.ones(friend.size)


def main(people=200_000):
    knows = network(people)
    starts, _, paths = multiply(knows, knows, people)
    print(f"{people:,} people reach {np.diff(starts).mean():.1f} others in two steps, ", end="")
    print(f"by up to {paths.max():.0f} paths")


if __name__ == "__main__":
    main()
