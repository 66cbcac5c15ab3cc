"""Audits of Triton kernels: each fault, and its mended form."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import narrowgauge as ng
from narrowgauge import audit

ROWS, WIDTH = 80_000, 36_864
TABLE = ng.spec((ROWS, WIDTH), "float16")
TOP = 2**31 - 1


def meta(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta")


def only(findings, kind="wrap"):
    assert [finding.kind for finding in findings] == [kind], "\n".join(map(str, findings))
    return findings[0]


@triton.jit
def widened(x, WIDE: tl.constexpr):
    return tl.cast(x, tl.int64) if WIDE else x


@triton.jit
def rows(x, stride, WIDE: tl.constexpr = False):
    row = widened(tl.program_id(0), WIDE)
    tl.store(x + row * stride + tl.arange(0, 16), 0.0)


@pytest.mark.parametrize("x", [TABLE, meta(ROWS, WIDTH), torch.zeros(1).expand(ROWS, WIDTH)])
def test_program_id_times_stride(x):
    found = only(audit.triton(rows, (ROWS,), x, WIDTH))
    assert (found.file, found.line) == (__file__, rows.fn.__code__.co_firstlineno + 3)
    assert found.source == "tl.store(x + row * stride + tl.arange(0, 16), 0.0)"
    assert (found.kernel, found.reaches, found.cast) == ("rows", "address", "row")
    product = 58_255 * WIDTH
    values = {"row": 58_255, "stride": WIDTH}
    assert found.witness == audit.Witness((58_255, 0, 0), values, product, product - 2**32)
    assert audit.triton(rows, (ROWS,), x, WIDTH, WIDE=True) == []


def test_the_last_safe_row():
    assert audit.triton(rows, (58_255,), TABLE, WIDTH) == []
    only(audit.triton(rows, (58_256,), TABLE, WIDTH))


def test_a_scalar_is_typed_by_its_value():
    x = ng.spec(2**33, "int8")
    only(audit.triton(rows, (3,), x, TOP))
    assert audit.triton(rows, (3,), x, TOP + 1) == []
    assert audit.triton(rows, (TOP,), x, 1) == []  # a constexpr


@triton.jit
def embed(table, ids, out, width, WIDE: tl.constexpr = False):
    token, lanes = tl.program_id(0), tl.arange(0, 16)
    word = widened(tl.load(ids + token), WIDE)
    tl.store(out + token * 16 + lanes, tl.load(table + word * width + lanes))


def embedding(ids, table=TABLE, **options):
    return audit.triton(embed, (ids.shape[0],), table, ids, meta(100, 16), WIDTH, **options)


def test_a_loaded_id_is_bounded_by_the_table():
    ids = ng.spec(100, "int32")
    found = only(embedding(ids))
    assert (found.cast, found.witness.values["ids[0]"]) == ("word", 58_255)
    assert embedding(ids, WIDE=True) == []
    assert embedding(ng.spec(100, "int64")) == []
    assert embedding(ids, ng.spec((58_255, WIDTH), "float16")) == []


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_loaded_id_is_bounded_by_its_contents(convert):
    ids = np.arange(100, dtype=np.int32) * 500
    assert embedding(convert(ids)) == []
    ids[37] = 70_001
    witness = only(embedding(convert(ids))).witness
    assert (witness.program_ids, witness.values["ids[37]"]) == ((37, 0, 0), 70_001)


def test_one_large_id_is_found_among_many():
    ids = np.zeros(100_000, np.int32)
    ids[54_321] = 60_000
    assert only(embedding(ids)).witness.program_ids == (54_321, 0, 0)


def test_an_id_is_bounded_by_its_own_axis():
    @triton.jit
    def kernel(x, ids, batch_stride, width):
        batch = tl.program_id(0).to(tl.int64)
        tl.store(x + batch * batch_stride + tl.load(ids + batch) * width, 0.0)

    ids = ng.spec(100, "int32")
    assert audit.triton(kernel, (100,), meta(100, 800, WIDTH), ids, 800 * WIDTH, WIDTH) == []
    only(audit.triton(kernel, (100,), meta(100, ROWS, WIDTH), ids, ROWS * WIDTH, WIDTH))


def test_contents_that_an_audited_launch_would_have_written_are_not_trusted():
    @triton.jit
    def number(ids):
        tl.store(ids + tl.program_id(0), tl.program_id(0) * 700)

    ids = torch.zeros(100, dtype=torch.int32)
    with audit.launches() as report:
        embed[(100,)](TABLE, ids, meta(100, 16), WIDTH)
        number[(100,)](ids)
        embed[(50,)](TABLE, ids[50:], meta(100, 16), WIDTH)
    assert [launch.verdict for launch in report.launches] == ["safe", "safe", "unsafe"]
    assert not ids.any()


def test_a_branch_for_an_ignored_id_is_audited():
    @triton.jit
    def kernel(x, labels, stride, IGNORE: tl.constexpr):
        row = tl.program_id(0)
        label = tl.load(labels + row)
        if label == IGNORE:
            tl.store(x + row * stride, 0.0)
            return
        tl.store(x + row.to(tl.int64) * stride + label, 1.0)

    labels = ng.spec(ROWS, "int32")
    assert only(audit.triton(kernel, (ROWS,), TABLE, labels, WIDTH, -100)).cast == "row"
    assert audit.triton(kernel, (ROWS,), TABLE, labels, WIDTH, TOP)
    assert audit.triton(kernel, (ROWS,), TABLE, np.ones(ROWS, np.int32), WIDTH, -100) == []


def test_loaded_lengths_are_bounded_by_what_they_index():
    @triton.jit
    def kernel(x, starts, width, WIDE: tl.constexpr):
        begin = tl.load(starts + tl.program_id(0))
        length = tl.load(starts + tl.program_id(0) + 1) - begin
        for block in range(tl.cdiv(length, 64)):
            at = block * 64 + tl.arange(0, 64)
            tl.store(x + widened(begin + at, WIDE) * width, 0.0, at < length)

    starts = ng.spec(9, "int32")
    assert audit.triton(kernel, (8,), meta(4096, WIDTH), starts, WIDTH, False) == []
    assert audit.triton(kernel, (8,), TABLE, starts, WIDTH, True) == []
    only(audit.triton(kernel, (8,), TABLE, starts, WIDTH, False))


@pytest.mark.parametrize("stride", [2**21, -(2**21)])
def test_a_small_view_with_large_strides(stride):
    @triton.jit
    def kernel(x, n, stride, WIDE: tl.constexpr):
        lanes = widened(tl.arange(0, 2048), WIDE)
        tl.store(x + lanes * stride, 1, lanes < n)

    view, first = ng.spec(2048, "int8", [stride]), 1024 + (stride < 0)
    found = only(audit.triton(kernel, (1,), view, 2048, stride, False))
    assert (found.cast, found.witness.values["lanes"]) == ("lanes", first)
    assert audit.triton(kernel, (1,), view, 2048, stride, True) == []
    assert audit.triton(kernel, (1,), view, first, stride, False) == []  # the rest are masked


def test_a_cast_after_the_product():
    @triton.jit
    def late(x, stride):
        tl.store(x + (tl.program_id(0) * stride).to(tl.int64), 0.0)

    @triton.jit
    def early(x, stride):
        tl.store(x + tl.program_id(0).to(tl.int64) * stride, 0.0)

    @triton.jit
    def undone(x, stride):
        offset = tl.program_id(0).to(tl.int64) * stride
        tl.store(x + offset.to(tl.int32), 0.0)

    assert only(audit.triton(late, (ROWS,), TABLE, WIDTH)).cast == "tl.program_id(0)"
    assert audit.triton(early, (ROWS,), TABLE, WIDTH) == []
    assert only(audit.triton(undone, (ROWS,), TABLE, WIDTH)).remedy.startswith("keep `offset`")


@triton.jit
def blocks(x, n, WIDE: tl.constexpr = False):
    count = tl.cdiv(widened(n, WIDE), 256)
    for block in range(count):
        at = block * 256 + tl.arange(0, 256)
        tl.store(x + at, 1, at < n)


def test_rounding_up_near_the_top():
    x = ng.spec(2**31, "int8")
    found = only(audit.triton(blocks, (1,), x, 2**31 - 8))
    assert found.source.startswith("count = tl.cdiv(")
    assert (found.reaches, found.cast) == ("loop bound", "widened(n, WIDE)")
    assert found.witness.exact == 2**31 - 8 + 255
    assert audit.triton(blocks, (1,), x, 2**31 - 8, WIDE=True) == []
    assert audit.triton(blocks, (1,), x, 2**31 - 256) == []


def test_the_last_lanes_wrap_past_their_mask():
    @triton.jit
    def kernel(x, n, WIDE: tl.constexpr):
        at = widened(tl.program_id(0), WIDE) * 96 + tl.arange(0, 128)
        tl.store(x + at, 1, at < n)

    launch = (kernel, (triton.cdiv(TOP, 96),), ng.spec(TOP, "int8"), TOP)
    assert only(audit.triton(*launch, False)).reaches == "mask"
    assert audit.triton(*launch, True) == []


def test_a_loop_steps_past_its_end():
    @triton.jit
    def kernel(x, n, WIDE: tl.constexpr):
        n = widened(n, WIDE)
        for at in range(tl.program_id(0), n, tl.num_programs(0)):
            tl.store(x + at, 1)

    x = ng.spec(TOP, "int8")
    found = only(audit.triton(kernel, (1000,), x, 2**31 - 999, False))
    assert (found.reaches, found.cast) == ("loop bound", "n")
    assert audit.triton(kernel, (1000,), x, 2**31 - 1000, False) == []
    assert audit.triton(kernel, (1000,), x, TOP, True) == []


@triton.jit
def carried(x, n, stride, WIDE: tl.constexpr):
    offset = widened(tl.arange(0, 16), WIDE)
    for _ in range(n):
        tl.store(x + offset, 0.0)
        offset += stride


@triton.jit
def carried_by_while(x, n, stride, WIDE: tl.constexpr):
    offset = widened(tl.arange(0, 16), WIDE)
    while n > 0:
        tl.store(x + offset, 0.0)
        offset = stride + offset
        n -= 1


@triton.jit
def carried_through_a_nest(x, n, stride, WIDE: tl.constexpr):
    offset = widened(tl.arange(0, 16), WIDE)
    for _ in range(n, 0, -1):
        tl.store(x + offset, 0.0)
        for _j in range(stride // 16):
            offset += 16


@pytest.mark.parametrize("kernel", [carried, carried_by_while, carried_through_a_nest])
def test_a_loop_carried_offset(kernel):
    found = only(audit.triton(kernel, (1,), TABLE, 58_256, WIDTH, False))
    assert found.source.startswith("offset ")
    assert found.remedy == "cast `offset` to tl.int64 where it starts, before the loop"
    assert found.witness.exact == 58_255 * WIDTH
    assert audit.triton(kernel, (1,), TABLE, 58_255, WIDTH, False) == []
    assert audit.triton(kernel, (1,), TABLE, ROWS, WIDTH, True) == []


def test_a_carried_pointer_is_wide_but_its_step_may_not_be():
    @triton.jit
    def kernel(x, n, rows, stride):
        for _ in range(n):
            tl.store(x, 0.0)
            x += rows * stride

    assert audit.triton(kernel, (1,), TABLE, ROWS // 2, 2, WIDTH) == []
    assert only(audit.triton(kernel, (1,), TABLE, 2, 60_000, WIDTH)).cast == "rows"


def test_an_offset_that_grows_unevenly():
    @triton.jit
    def kernel(x, n, stride):
        offset = 0
        for i in range(n):
            tl.store(x + offset, 0.0)
            if i % 3 != 0:
                offset += stride

    x = ng.spec(2**33, "int8")
    assert audit.triton(kernel, (1,), x, 100, 2**24) == []
    assert only(audit.triton(kernel, (1,), x, 300, 2**24)).witness.exact == 2**31


def test_a_binary_search():
    @triton.jit
    def kernel(x, starts, n, stride):
        left, right = 0, n
        while left < right:
            middle = (left + right) // 2
            if tl.load(starts + middle) <= tl.program_id(0):
                left = middle + 1
            else:
                right = middle
        tl.store(x + (left - 1) * stride, 0.0)

    starts = np.arange(ROWS, dtype=np.int32)
    assert audit.triton(kernel, (ROWS,), TABLE, starts, 1000, WIDTH) == []
    found = only(audit.triton(kernel, (ROWS,), TABLE, starts, ROWS, WIDTH))
    assert (found.cast, found.witness.program_ids) == ("left - 1", (58_255, 0, 0))


@triton.jit
def clamped(row, last):
    if row > last:
        return last
    return row


def test_branches_and_helpers():
    @triton.jit
    def kernel(x, stop, last, stride):
        if tl.program_id(0) >= stop:
            return
        tl.store(x + clamped(tl.program_id(0), last) * stride, 0.0)

    assert audit.triton(kernel, (ROWS,), TABLE, 58_255, ROWS, WIDTH) == []
    assert audit.triton(kernel, (ROWS,), TABLE, ROWS, 58_254, WIDTH) == []
    only(audit.triton(kernel, (ROWS,), TABLE, 58_256, 58_255, WIDTH))


def test_a_finding_in_a_helper_names_the_helpers_line():
    @triton.jit
    def start(row, strides):
        return 2 * row * strides[0]

    @triton.jit
    def kernel(x, strides):
        tl.store(x + start(tl.program_id(0), strides), 0.0)

    found = only(audit.triton(kernel, (ROWS,), TABLE, (WIDTH // 2, 1)))
    assert (found.source, found.cast) == ("return 2 * row * strides[0]", "2 * row")


def test_wraps_that_do_no_harm():
    @triton.jit
    def kernel(x, stride, flag):
        row = tl.program_id(0)
        tl.store(x + ((row + 1) * stride - row * stride), 0.0)  # the two cancel
        tl.store(x + (row * stride & 1023), 0.0)
        tl.store(x + tl.where(flag > 5, row * stride, row), 0.0)
        tl.store(x, 0.0, (row - 5).to(tl.uint32) < 3)

    assert audit.triton(kernel, (ROWS,), TABLE, WIDTH, 0) == []
    assert "tl.where" in only(audit.triton(kernel, (ROWS,), TABLE, WIDTH, 6)).source


def test_constants_that_wrap():
    @triton.jit
    def kernel(x):
        tl.store(x + tl.program_id(0) * 65_536 * 65_536, 0.0)

    assert only(audit.triton(kernel, (2,), ng.spec(2**33, "int8"))).witness.wrapped == 0


def test_unsigned_offsets_reach_twice_as_far():
    @triton.jit
    def kernel(x, STRIDE: tl.constexpr, START: tl.constexpr):
        tl.store(x + (tl.program_id(0).to(tl.uint32) * STRIDE + START), 0.0)

    assert audit.triton(kernel, (ROWS,), TABLE, WIDTH, 0) == []
    assert audit.triton(kernel, (1000,), TABLE, WIDTH, 3 * 10**9) == []
    assert "uint32" in only(audit.triton(kernel, (2 * ROWS,), TABLE, WIDTH, 0)).message


def test_hashes_and_random_numbers_may_wrap():
    @triton.jit
    def kernel(x, keys, hashes, seed, stride, slots):
        row = tl.program_id(0)
        at = row * stride + tl.arange(0, 16)
        noise = tl.rand(seed, at)
        tl.store(x + row, tl.sum(tl.where(noise > 0.5, noise, 0.0)))
        mixed = (tl.load(keys + row) + row).to(tl.uint32) * 2654435761
        tl.store(x + mixed % slots.to(tl.uint32), 1.0)
        tl.store(x + (mixed >> 20), 1.0)
        tl.store(hashes + tl.arange(0, 16), (at ^ (at >> 15)) * 31, tl.randint(seed, at) > 0)

    keys = np.full(ROWS, TOP, np.int32)
    assert audit.triton(kernel, (ROWS,), TABLE, keys, ng.spec(16, "int32"), 7, WIDTH, 1000) == []


def test_a_rolling_hash_may_wrap():
    @triton.jit
    def kernel(table, text, n, slots):
        digest = tl.program_id(0)
        for i in range(n):
            digest = digest * 31 + tl.load(text + i)
        tl.store(table + tl.abs(digest) % slots, 0.0)

    assert audit.triton(kernel, (4,), meta(1000), np.arange(20, dtype=np.int32), 20, 1000) == []


def test_only_the_first_operation_to_wrap_is_blamed():
    @triton.jit
    def kernel(x, stride, n):
        start = tl.program_id(0) * stride
        tl.store(x + start // 2 * 2, 0.0)
        tl.store(x, (tl.program_id(0) * stride < n).to(tl.float32))

    found = audit.triton(kernel, (ROWS,), TABLE, WIDTH, 5)
    assert [(one.source[:5], one.reaches) for one in found] == [
        ("start", "address"),
        ("tl.st", "mask"),
    ]


def test_an_argument_too_large_for_its_annotation():
    @triton.jit
    def kernel(x, n: tl.int32):
        tl.store(x + n, 0.0)

    assert "annotate" in only(audit.triton(kernel, (1,), TABLE, 2**31 + 5)).remedy


def test_pages_from_a_table_and_slots_from_a_counter():
    @triton.jit
    def paged(cache, pages, lengths):
        length = tl.load(lengths + tl.program_id(0))
        for start in range(0, length, 64):
            at = start + tl.arange(0, 64)
            page = tl.load(pages + tl.program_id(0) * 512 + at // 16, at < length, 0)
            tl.store(cache + (page * 16_384 + at % 16 * 1024), 0.0, at < length)

    @triton.jit
    def appended(x, counter, stride):
        tl.store(x + tl.atomic_add(counter, 1) * stride, 0.0)

    tables = ng.spec((64, 512), "int32"), ng.spec(64, "int32")
    assert audit.triton(paged, (64,), meta(2**17, 16, 1024), *tables) == []
    assert only(audit.triton(paged, (64,), meta(2**17 + 1, 16, 1024), *tables)).cast == "page"
    only(audit.triton(appended, (ROWS,), TABLE, np.zeros(1, np.int32), WIDTH))


def test_an_offset_is_no_hash_for_being_odd_or_swizzled():
    @triton.jit
    def odd(x, n, STRIDE: tl.constexpr):
        tl.store(x + tl.program_id(0) * STRIDE % n, 0.0)

    @triton.jit
    def swizzled(x, stride):
        tl.store(x + (tl.program_id(0) * stride ^ 8), 0.0)

    only(audit.triton(odd, (ROWS,), meta(ROWS, 100_003), TOP, 100_003))
    only(audit.triton(swizzled, (ROWS,), TABLE, WIDTH))


def test_stored_indices():
    @triton.jit
    def offsets(out, stride, WIDE: tl.constexpr):
        tl.store(out + tl.program_id(0), widened(tl.program_id(0), WIDE) * stride)

    @triton.jit
    def data(a, out):
        tl.store(out, tl.load(a) * tl.load(a + 1) + 3)

    narrow, wide = ng.spec(ROWS, "int32"), ng.spec(ROWS, "int64")
    assert only(audit.triton(offsets, (ROWS,), wide, WIDTH, False)).reaches == "stored index"
    assert "int64" in only(audit.triton(offsets, (ROWS,), narrow, WIDTH, True)).remedy
    assert audit.triton(offsets, (ROWS,), wide, WIDTH, True) == []
    assert audit.triton(data, (1,), narrow, narrow) == []


def test_reductions_and_layouts():
    @triton.jit
    def kernel(x, stride, HOW: tl.constexpr):
        lanes = tl.arange(0, 8)
        square = lanes[:, None] * 8 + lanes[None, :]
        if HOW == "argmax":
            at = tl.argmax(tl.load(x + lanes), 0)
        elif HOW == "max":
            at = tl.max(tl.trans(square) % 8)
        elif HOW == "sort":
            at = tl.sort(7 - lanes)
        elif HOW == "cumsum":
            at = tl.cumsum(tl.full([8], 1, tl.int32), 0) - 1
        else:
            at, _ = tl.split(tl.reshape(tl.arange(0, 16), [8, 2]) // 2)
        tl.store(x + at * stride, 0.0)

    for how in ("argmax", "max", "sort", "cumsum", "split"):
        assert audit.triton(kernel, (1,), TABLE, TOP // 7, how) == []
        found = only(audit.triton(kernel, (1,), TABLE, TOP // 7 + 1, how))
        assert found.witness.values["at"] == 7


def test_keys_that_wrap_spoil_an_argmax():
    @triton.jit
    def kernel(x, stride):
        tl.store(x + tl.argmax(tl.arange(0, 8) * stride, 0), 0.0)

    assert audit.triton(kernel, (1,), TABLE, TOP // 7) == []
    only(audit.triton(kernel, (1,), TABLE, TOP // 7 + 1))


def test_tensor_descriptors():
    @triton.jit
    def made_inside(x, width, batch_stride):
        base = x + tl.program_id(0) * batch_stride
        tile = tl.make_tensor_descriptor(base, [16, width], [width, 1], [16, 16])
        tile.store([0, 0], tile.load([0, 16]))

    @triton.jit
    def given(tile, step):
        tile.store([tl.program_id(0) * step, 0], tile.load([0, 0]))

    assert audit.triton(made_inside, (100,), TABLE, WIDTH, 16 * WIDTH) == []
    only(audit.triton(made_inside, (5000,), TABLE, WIDTH, 16 * WIDTH))
    tile = TensorDescriptor.from_tensor(meta(2**32, 16), [16, 16])
    assert audit.triton(given, (2**27,), tile, 16) == []
    assert only(audit.triton(given, (2**28,), tile, 16)).reaches == "descriptor"


def test_every_configuration_is_audited():
    @triton.autotune([triton.Config({"ROWS": n}) for n in (1, 2, 3)], key=[], reset_to_zero=["x"])
    @triton.heuristics({"WIDE": lambda args: args["ROWS"] == 1 and args["x"].numel() > TOP})
    @triton.jit
    def kernel(x, stride, ROWS: tl.constexpr, WIDE: tl.constexpr):
        tl.static_assert(ROWS != 3)
        tl.store(x + widened(tl.program_id(0), WIDE) * ROWS * stride, 0.0)

    with audit.launches() as report:
        kernel[lambda given: (ROWS // given["ROWS"],)](TABLE, stride=WIDTH)
    assert [(one.config, one.grid, one.verdict) for one in report.launches] == [
        ("ROWS=1", (ROWS,), "safe"),
        ("ROWS=2", (ROWS // 2,), "unsafe"),
    ]
    assert only(report.findings).config == "ROWS=2"


@pytest.mark.parametrize("grid", [(2**31,), (1, 65_536), (1, 1, 65_600)])
def test_a_grid_past_its_limit(grid):
    found = only(audit.triton(rows, grid, TABLE, 0), "grid")
    assert found.source == 'found = only(audit.triton(rows, grid, TABLE, 0), "grid")'
    assert f"axis {len(grid) - 1} of the grid has {grid[-1]:,}" in found.message


def test_the_largest_grid_and_an_empty_one():
    assert audit.triton(rows, (TOP, 65_535, 65_535), TABLE, 0) == []
    assert audit.triton(rows, (ROWS, 0), TABLE, WIDTH) == []


def test_what_is_not_modelled_is_not_safe():
    @triton.jit
    def computed(x):
        row = tl.program_id(0)
        at = tl.inline_asm_elementwise("mul.lo.s32 $0, $1, $1;", "=r,r", [row], tl.int32, True, 1)
        tl.store(x + at, 0.0)

    @triton.jit
    def stored(x):
        tl.inline_asm_elementwise("st.b32 [$1], $0;", "=r,l", [x], tl.int32, False, 1)

    for kernel in (computed, stored):
        found = only(audit.triton(kernel, (4,), TABLE), "undecided")
        assert "`tt.elementwise_inline_asm` is not modelled" in found.message
        assert not found.confirmed and "inline_asm" in found.source


def test_a_kernel_too_large_to_follow_is_not_safe():
    @triton.jit
    def kernel(x):
        at = tl.arange(0, 4)[:, None] + tl.arange(0, 4)[None, :]
        for i in tl.static_range(40):
            at += tl.max(at, i % 2, keep_dims=True)
        tl.store(x + at, 0.0)

    assert "too large" in only(audit.triton(kernel, (1,), TABLE), "undecided").message


def test_what_cannot_be_decided_is_not_safe():
    @triton.jit
    def kernel(out, counts, scale):
        tl.store(out, tl.load(counts) * scale)

    out = ng.spec(1, "int32")
    found = only(audit.triton(kernel, (1,), out, ng.spec(1, "int32"), 1000), "undecided")
    assert "the contents of counts" in found.message
    assert audit.triton(kernel, (1,), out, np.int32([2_000_000]), 1000) == []
    only(audit.triton(kernel, (1,), out, np.int32([3_000_000]), 1000))


def test_a_wrapper_that_reads_a_meta_tensor_goes_on_undecided():
    x = meta(4, 4)
    with audit.launches() as report:
        assert x.max() < 3
        assert not x.isnan().any()
        rows[(x.count_nonzero().item(),)](x, 4)
    assert [launch.grid for launch in report.launches] == [(1,)]
    assert "taken to be 1" in only(report.findings, "undecided").message
    assert report.verdict == "undecided"


def test_everything_is_put_back():
    def state():
        ours = (triton.JITFunction, triton.runtime.Autotuner, triton.runtime.driver)
        return [dict(vars(owner)) for owner in (*ours, torch.Tensor, torch.cuda)]

    before = state()
    with pytest.raises(triton.CompilationError), audit.launches() as outer:
        with audit.launches() as inner:
            rows[(1,)](TABLE, 2)
        rows[(1,)](TABLE, 0.5)
    assert (len(inner.launches), outer.verdict) == (1, "undecided")
    assert state() == before


def test_the_smallest_size_that_breaks():
    def launch(n, **options):
        rows[(n,)](ng.spec((n, WIDTH), "float16"), WIDTH, **options)

    found = audit.limit(launch, "rows")
    assert (str(found), found.breaks) == ("safe up to 58,255 rows", 58_256)
    assert only(found.findings).cast == "row"
    assert str(audit.limit(launch, least=60_000)) == "breaks at 60,000"
    assert audit.limit(launch, most=1000) == audit.Limit(1000, None, [])
    wide = audit.limit(lambda n: launch(n, WIDE=True))
    assert (wide.safe, only(wide.findings, "grid").reaches) == (TOP, "axis 0")


def test_sizes_that_break_only_until_an_argument_turns_wide():
    found = audit.limit(lambda n: blocks[(1,)](ng.spec(3 * n, "int8"), 3 * n))
    assert found.breaks == (TOP - 255) // 3 + 1


def test_undecided_sizes_are_not_called_safe():
    @triton.jit
    def kernel(out, counts, scale):
        tl.store(out, tl.load(counts).to(tl.int32) * scale)

    arrays = ng.spec(1, "int32"), ng.spec(1, "uint8")
    found = audit.limit(lambda n: kernel[(1,)](*arrays, n), most=TOP)
    assert str(found) == f"safe up to {TOP // 255:,}; undecided at {TOP // 255 + 1:,}"


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: audit.triton(rows.fn, (1,)), TypeError, "not a Triton kernel"),
        (lambda: audit.triton(rows, 5, TABLE, 2), TypeError, "one to three integers"),
        (lambda: audit.triton(rows, (-1,), TABLE, 2), ValueError, "negative"),
        (lambda: audit.triton(rows, (1,), TABLE), TypeError, "rows.*stride"),
        (lambda: audit.triton(rows, (1,), ng.spec("n", "int8"), 2), ValueError, "fixed"),
        (lambda: audit.limit(lambda n: None), ValueError, "no kernel was launched"),
        (lambda: audit.limit(print, least=5, most=4), ValueError, "no size"),
    ],
)
def test_bad_requests(call, error, words):
    with pytest.raises(error, match=words):
        call()
