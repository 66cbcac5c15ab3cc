"""The disk cache, in every state that it is found in."""

import errno
import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import narrowgauge as ng
from narrowgauge import pipeline
from narrowgauge.runtime import cache, native

SCRIPT = """
        import numpy as np
        import narrowgauge as ng
        from narrowgauge import pipeline

        compiled = []
        pipeline.observers.append(lambda stage, program: compiled.append(stage))
        SCALE, TABLE = {scale}, np.array([0, {at}])

        def helper(v):
            return v + {shift}

        @ng.kernel(strict={strict})
        def f(x):
            return helper(x[TABLE[1]]) * SCALE

        print(f(np.arange(3)), bool(compiled))
"""


def script(**changes):
    return SCRIPT.format(**{"scale": 2, "at": 1, "shift": 1, "strict": False} | changes)


def test_an_edit_is_never_served_stale(python):
    assert python(script()) == ["4", "True"]
    assert python(script(scale=3)) == ["6", "True"]
    assert python(script(shift=2)) == ["6", "True"]
    assert python(script(at=2)) == ["6", "True"]
    assert python(script(strict=True)) == ["4", "True"]
    assert python(script()) == ["4", "False"]


def test_eight_processes_share_it_from_the_start(python, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        runs = pool.map(lambda k: python(script(scale=k % 2), name=f"script{k}.py"), range(8))
        assert [value for value, _ in runs] == ["0", "2"] * 4
    assert python(script(scale=1)) == ["2", "False"]
    for path in (tmp_path / "cache").glob("*/*"):  # the runtime's own entry too
        path.write_bytes(path.read_bytes()[:-40])
    assert python(script(scale=1)) == ["2", "True"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    native.runtime()
    monkeypatch.setenv("NARROWGAUGE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles(factor=7):
    """Whether a new kernel has to be compiled. Its result is right either way."""
    stages = []
    pipeline.observers.append(lambda stage, program: stages.append(stage))
    try:
        assert ng.kernel(lambda x: x[1] * factor)(np.arange(3)) == factor
    finally:
        pipeline.observers.pop()
    return bool(stages)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 4] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "truncated": lambda path: os.truncate(path, 100),
    "emptied": lambda path: os.truncate(path, 0),
    "corrupt": flip_a_bit,
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "a broken link": lambda path: (path.unlink(), path.symlink_to(path.parent / "gone")),
    "open to others": lambda path: path.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(folder, damage):
    assert compiles() and not compiles()
    (entry,) = folder.glob("*/*")
    DAMAGE[damage](entry)
    assert compiles() and not compiles()


def test_an_entry_under_another_key_is_not_used(folder):
    compiles(7)
    (seven,) = folder.glob("*/*")
    compiles(8)
    (eight,) = {*folder.glob("*/*")} - {seven}
    eight.unlink()
    seven.rename(eight.with_name(eight.name[:32] + seven.name[32:]))
    assert compiles(8)


def test_it_is_private_to_its_user(folder, monkeypatch):
    mask = os.umask(0)
    compiles()
    os.umask(mask)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in sorted([folder, *folder.rglob("*")])]
    assert modes == [0o700, 0o700, 0o600]
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert compiles()


def test_a_read_only_cache_is_still_read(folder, monkeypatch):
    def refuse(*args, **keywords):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    compiles(7)
    for name in ("mkdir", "unlink", "utime"):  # permissions would not stop root
        monkeypatch.setattr(os, name, refuse)
    assert not compiles(7) and compiles(8) and compiles(8)


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file is in its place")
    assert compiles() and compiles()


def test_a_full_disk(folder):
    compiles(3)  # so that nothing is imported, and its bytecode cut short, under the limit
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        answers = [compiles(), compiles()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert answers == [True, True] and compiles() and not compiles()


def test_its_size_is_bounded_and_what_is_in_use_stays(folder, monkeypatch):
    monkeypatch.setenv("NARROWGAUGE_CACHE_MB", "1")
    cache.store(favourite := cache.key("favourite"), b"kept")
    (notes := next(folder.iterdir()) / "notes.txt").write_text("not ours")
    for number in range(600):
        cache.store(cache.key(number), bytes(5000))
        assert [*cache.objects(favourite)] == [b"kept"]
    cache.store(cache.key("huge"), bytes(1 << 21))
    assert 1 << 18 < sum(path.stat().st_size for path in folder.glob("*/*")) <= 1 << 20
    assert [*cache.objects(cache.key(599))] and notes.exists()


def test_its_size_may_be_nothing_but_must_be_a_number(folder, monkeypatch):
    monkeypatch.setenv("NARROWGAUGE_CACHE_MB", "0")
    assert compiles() and not folder.exists()
    monkeypatch.setenv("NARROWGAUGE_CACHE_MB", "1G")
    with pytest.raises(ValueError, match="CACHE_MB must be a number of mebibytes, not '1G'"):
        compiles()
