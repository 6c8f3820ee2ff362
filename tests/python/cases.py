"""Hypothesis strategies, each for one collective's arguments and what NumPy says it gives."""

from dataclasses import dataclass
from fractions import Fraction

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from runners import MAX_RANKS

INTEGERS = ["i1", "u2", "i4", "i8", "u8"]
FLOATS = ["f2", ml_dtypes.bfloat16, "f4", "f8"]
MOVABLE = [*INTEGERS, *FLOATS, "?", "c8", ml_dtypes.float8_e4m3fn, "u1,f8", "S3", "M8[s]"]
UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
}

group_sizes = st.integers(1, MAX_RANKS)
generators = st.integers(0, 2**32).map(np.random.default_rng)
extents = st.sampled_from([3, 1, 0, 2, 5, 17])
shapes = st.lists(extents, min_size=1, max_size=3) | st.just([40_001])


@dataclass
class Case:
    """Each field has one entry for each rank."""

    args: list
    options: list
    expected: list


def assert_same(actual, expected):
    if expected is None:
        assert actual is None
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes(), f"{actual} != {expected}"


def random_array(rng, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype in FLOATS:
        return np.asarray(rng.standard_normal(shape) * 2.0 ** rng.integers(-3, 3, shape), dtype)
    raw = rng.integers(0, 2 if dtype.kind == "b" else 256, (*shape, dtype.itemsize), np.uint8)
    return raw.view(dtype).reshape(shape)


def tree(arrays, op):
    """Pairs neighbours and carries an odd one up. Two-byte floats are rounded once."""
    dtype = arrays[0].dtype
    level = [x.astype("f4") if dtype in FLOATS[:2] else x for x in arrays]
    while len(level) > 1:
        pairs = [UFUNCS[op](a, b) for a, b in zip(level[::2], level[1::2], strict=False)]
        level = pairs + level[2 * len(pairs) :]
    return level[0].astype(dtype)


def exact_sum(x, axis):
    fractions = np.vectorize(Fraction, otypes=[object])(x)
    return np.asarray(fractions.sum(axis), np.float64)


def _axis(draw, shape):
    return draw(st.integers(-len(shape), len(shape) - 1))


def _cut(draw, x, axis, size):
    """The `sizes` option, and the parts."""
    if draw(st.booleans()):
        return None, np.array_split(x, size, axis)
    cuts = sorted(draw(st.integers(0, x.shape[axis])) for _ in range(size - 1))
    parts = np.split(x, cuts, axis)
    return [part.shape[axis] for part in parts], parts


def _only(root, size, value):
    return [value if rank == root else None for rank in range(size)]


def _case(xs, options, expected):
    return Case([(x,) for x in xs], [options] * len(xs), expected)


@st.composite
def reductions(draw, name):
    size, shape, rng = draw(group_sizes), draw(shapes), draw(generators)
    op = draw(st.sampled_from(list(UFUNCS)))
    dtype = draw(st.sampled_from(INTEGERS if op.startswith("bit") else FLOATS + INTEGERS))
    xs = [random_array(rng, shape, dtype) for _ in range(size)]
    total = tree(xs, op)
    if name == "all_reduce":
        return _case(xs, {"op": op}, [total] * size)
    if name == "scan":
        return _case(xs, {"op": op}, [tree(xs[: rank + 1], op) for rank in range(size)])
    if name == "reduce":
        root = draw(st.integers(0, size - 1))
        return _case(xs, {"op": op, "root": root}, _only(root, size, total))
    axis = _axis(draw, shape)
    sizes, parts = _cut(draw, total, axis, size)
    return _case(xs, {"op": op, "axis": axis, "sizes": sizes}, parts)


@st.composite
def moves(draw, name):
    size, shape = draw(group_sizes), draw(shapes)
    x = random_array(draw(generators), shape, draw(st.sampled_from(MOVABLE)))
    root, axis = draw(st.integers(0, size - 1)), _axis(draw, shape)
    sizes, parts = _cut(draw, x, axis, size)
    if name == "broadcast":
        return _case(_only(root, size, x), {"root": root}, [x] * size)
    if name == "scatter":
        return _case(_only(root, size, x), {"root": root, "axis": axis, "sizes": sizes}, parts)
    if name == "gather":
        return _case(parts, {"root": root, "axis": axis}, _only(root, size, x))
    if name == "all_gather":
        return _case(parts, {"axis": axis}, [x] * size)
    split = _axis(draw, shape)
    sizes = _cut(draw, x, split, size)[0] if (split - axis) % len(shape) else None
    cuts = size if sizes is None else np.cumsum(sizes)[:-1]
    pieces = zip(*(np.array_split(part, cuts, split) for part in parts), strict=True)
    options = {"split_axis": split, "concat_axis": axis, "sizes": sizes}
    return _case(parts, options, [np.concatenate(each, axis) for each in pieces])


def _wide_floats(rng, shape):
    return rng.standard_normal(shape) * 2.0 ** rng.integers(-60, 60, shape)


@st.composite
def sums(draw, _name):
    size, shape = draw(group_sizes), draw(st.lists(extents, min_size=1, max_size=2))
    x, axis = _wide_floats(draw(generators), shape), _axis(draw, shape)
    parts = _cut(draw, x, axis, size)[1]
    if shape[axis] > 0 and draw(st.booleans()):
        total = tree(list(np.moveaxis(x, axis, 0)), "sum")
        return _case(parts, {"axis": axis, "method": "tree"}, [total] * size)
    axis = draw(st.sampled_from([axis, None]))
    return _case(parts, {"axis": axis}, [exact_sum(x, axis)] * size)


@st.composite
def sums_by_index(draw, _name):
    size, rows, rng = draw(group_sizes), draw(st.integers(1, 6)), draw(generators)
    values = [_wide_floats(rng, (draw(extents), 2)) for _ in range(size)]
    index = [rng.integers(0, rows, len(each)) for each in values]
    all_values, all_index = np.concatenate(values), np.concatenate(index)
    total = np.array([exact_sum(all_values[all_index == row], 0) for row in range(rows)])
    parts = _cut(draw, total, 0, size)[1]
    return Case(list(zip(values, index, map(len, parts), strict=True)), [{}] * size, parts)


COLLECTIVES = {
    **dict.fromkeys(["all_reduce", "reduce", "scan", "reduce_scatter"], reductions),
    **dict.fromkeys(["broadcast", "scatter", "gather", "all_gather", "all_to_all"], moves),
    "sum": sums,
    "sum_by_index": sums_by_index,
}
