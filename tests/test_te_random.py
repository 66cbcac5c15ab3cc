"""Random graphs do what their expressions do in plain Python, errors included."""

import te_graphs


def test_random_graphs(two_threads):
    errors = [error for seed in range(40) for error in te_graphs.check(seed)]
    assert 0.5 < errors.count(None) / len(errors) < 0.95
    assert {OverflowError, IndexError, ValueError} <= set(map(type, errors))
