"""The `audit` command, and audits of released packages."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import liger_cases
import pytest
from releases import NEWEST_LIGER, release

KERNEL = """
import sys, triton, triton.language as tl, narrowgauge as ng

@triton.jit
def rows(x, stride):
    tl.store(x + tl.program_id(0) * stride, 0.0)

@triton.jit
def scale(out, stride):
    tl.store(out, tl.load(out) * stride)

print("the script's own output")
"""


@pytest.fixture
def command(tmp_path):
    def run(source, *arguments, options=(), path=(), **environment):
        (script := tmp_path / 'a "scr\xefpt".py').write_text(textwrap.dedent(source))
        folders = [*map(str, path), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        return subprocess.run(
            [sys.executable, "-m", "narrowgauge", "audit", *options, script, *arguments],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))} | environment,
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def report(command):
    def run(source, *folders):
        path = [*folders, Path(liger_cases.__file__).parent]
        done = command(source, options=["--json"], path=path)
        assert done.returncode != 2, done.stderr
        return json.loads(done.stdout)

    return run


def test_text_and_exit_status(command):
    source = KERNEL + "rows[(int(sys.argv[1]),)](ng.spec(2**33, 'float32'), 36_864)"
    safe = command(source, "4096")
    unsafe = command(source, "80000", TRITON_DISABLE_LINE_INFO="1")
    assert (safe.returncode, safe.stdout) == (0, "1 launch: 1 safe\n")
    assert (unsafe.returncode, "the script's own output" in unsafe.stderr) == (1, True)
    assert unsafe.stdout.partition('a "scr\xefpt".py:6: ')[2].splitlines() == [
        "wrap in rows: int32 wraps, and reaches an address at line 6",
        "    tl.store(x + tl.program_id(0) * stride, 0.0)",
        "    witness: program (58255, 0, 0), tl.program_id(0) = 58,255, stride = 36,864: "
        "2,147,512,320 becomes -2,147,454,976",
        "    fix: cast `tl.program_id(0)` to tl.int64",
        "",
        "1 launch: 1 unsafe",
    ]


@pytest.mark.parametrize(
    ("rest", "status", "words"),
    [
        ("scale[(1,)](ng.spec(1, 'int32'), 5)", 3, "1 undecided"),
        ("", 2, "no kernel was launched"),
        ("rows[(1,)](ng.spec(1, 'float32'), 5); 1 / 0", 2, "ZeroDivisionError"),
        ("rows[(1,)](ng.spec(1, 'float32'), 5); sys.exit(4)", 2, "exited with 4"),
    ],
    ids=["undecided", "nothing", "raises", "exits"],
)
def test_an_incomplete_audit_fails(command, rest, status, words):
    done = command(KERNEL + rest, options=["--json"] if status == 2 and rest else [])
    assert (done.returncode, words in done.stdout + done.stderr) == (status, True)
    assert '"verdict": "safe",' not in done.stdout


def test_what_the_audit_cannot_do_without(command, tmp_path):
    done = command(KERNEL, TRITON_INTERPRET="1")
    assert (done.returncode, "unset TRITON_INTERPRET" in done.stderr) == (2, True)
    (tmp_path / "triton.py").write_text("raise ModuleNotFoundError")
    done = command(KERNEL, path=[tmp_path])
    assert (done.returncode, "pip install '.[audit]'" in done.stderr) == (2, True)


def test_block_pointers(report):
    """Triton 3.6 has operations for them. 3.7 and 3.8 spell them out, and 3.9 has none."""
    found = report(
        """
        import triton, triton.language as tl, narrowgauge as ng

        @triton.jit
        def kernel(x, rows, width, step, WIDE: tl.constexpr):
            batch = tl.program_id(1).to(tl.int64) if WIDE else tl.program_id(1)
            at = (tl.program_id(0) * step, 0)
            base = x + batch * rows * width
            block = tl.make_block_ptr(base, (rows, width), (width, 1), at, (16, 16), (1, 0))
            for _ in range(0, width, 16):
                tl.store(block, tl.load(block, boundary_check=(0, 1)) * 2, boundary_check=(0,))
                block = tl.advance(block, (0, 16))

        for batches, rows, width, wide in [
            (1, 2**20, 4096, False), (2, 2**20, 4096, False), (2, 2**20, 4096, True),
            (1, 2**32, 16, True),
        ]:
            x = ng.spec((batches, rows, width), "float16")
            kernel[(rows // 16, batches)](x, rows, width, 16, wide)
        """,
        release("triton", "3.6.0"),
    )
    assert [one["verdict"] for one in found["launches"]] == ["safe", "unsafe", "safe", "unsafe"]
    casts = [(one["line"], one["cast"]) for one in found["findings"]]
    assert casts == [(8, "batch * rows"), (7, "tl.program_id(0)")]


def verdicts(found):
    return [(one["kernel"].strip("_"), one["verdict"]) for one in found["launches"]]


@pytest.mark.parametrize(("version", "large"), [("0.3.0", "unsafe"), ("0.3.1", "safe")])
def test_swiglu(report, version, large):
    found = report(
        """
        from liger_cases import call, floats
        for rows in (80_000, 4096):
            call("swiglu.LigerSiLUMulFunction", floats(rows, 36_864), floats(rows, 36_864))
        """,
        release("liger-kernel", version),
    )
    kernels = ["swiglu_forward_kernel", "swiglu_backward_kernel"]
    assert verdicts(found) == [(name, said) for said in (large, "safe") for name in kernels]
    assert len(found["findings"]) == (6 if large == "unsafe" else 0)
    for finding in found["findings"]:
        assert finding["source"].endswith("_ptr += program_id * stride")
        assert (finding["cast"], finding["witness"]["program_ids"]) == (
            "program_id",
            [58_255, 0, 0],
        )


@pytest.mark.parametrize(("version", "verdict"), [("0.6.0", "unsafe"), ("0.6.2", "safe")])
def test_rope_and_rms_norm(report, version, verdict):
    found = report(
        """
        from liger_cases import call, floats
        heads, angles = floats(1, 32, 1_000_000, 128), floats(1, 1_000_000, 128)
        call("rope.LigerRopeFunction", heads, heads, angles, angles)
        call("rms_norm.LigerRMSNormFunction", floats(1_000_000, 4096), floats(4096), 1e-6)
        """,
        release("liger-kernel", version),
    )
    kernels = ["triton_rope", "triton_rope", "rms_norm_forward_kernel"]
    assert verdicts(found)[:3] == [(name, verdict) for name in kernels]
    assert verdicts(found)[3] == ("rms_norm_backward_kernel", "safe")


def test_the_newest_liger(report, tmp_path):
    folder = release("liger-kernel", NEWEST_LIGER)
    script = "import liger_cases as cases; cases.call_all(cases.{}, without={})"
    small, huge = (report(script.format(n, ("fused_moe",)), folder) for n in ("SMALL", "HUGE"))
    assert len(set(verdicts(small))) >= 60
    assert {verdict for _, verdict in verdicts(small)} == {"safe"}
    assert {verdict for _, verdict in verdicts(huge)} == {"safe", "unsafe"}

    wraps = [one for one in huge["findings"] if one["kind"] == "wrap"]
    broken = {Path(one["file"]).stem for one in wraps}
    assert broken == {"fused_neighborhood_attention", "group_norm", "multi_token_attention"}

    # Each is a batch's number times its stride, and the cast that it names mends it.
    shutil.copytree(folder, mended := tmp_path / "mended")
    for wrap in wraps:
        batch, stride = wrap["witness"]["values"].values()
        assert (batch - 1) * stride < 2**31 <= batch * stride == wrap["witness"]["exact"]
        file, cast = mended / Path(wrap["file"]).relative_to(folder), wrap["cast"]
        lines = file.read_text().split("\n")
        lines[wrap["line"] - 1] = lines[wrap["line"] - 1].replace(cast, f"{cast}.to(tl.int64)")
        file.write_text("\n".join(lines))
    others = tuple({path for path in liger_cases.cases(1) if path.split(".")[0] not in broken})
    again = report(script.format("HUGE", others), mended)
    assert (again["verdict"], len(set(verdicts(again)))) == ("safe", 13)
