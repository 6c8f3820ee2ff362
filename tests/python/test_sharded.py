"""Reshards, reductions and halos of sharded arrays, against NumPy."""

import math
import weakref

import cases
import numpy as np
import programs
import pytest
from cases import assert_same
from hypothesis import given
from hypothesis import strategies as st

import shardwise as sw

meshes = st.sampled_from([(2, 2), (1, 1), (2, 1), (1, 3), (4, 1)]).map(
    lambda sizes: dict(zip("xy", sizes, strict=True))
)
specs = st.sampled_from(
    [
        ("x", "y"),
        ("y", "x"),
        (None, None),
        ("x", None),
        (None, "y"),
        (("x", "y"), ()),
        ((), ("y", "x")),
    ]
)
shapes = st.tuples(st.integers(1, 7), st.integers(1, 7))


def size_of(mesh):
    return math.prod(mesh.values())


def part_of(x, mesh, spec, rank):
    coords = dict(zip("xy", divmod(rank, mesh["y"]), strict=True))
    for axis, names in enumerate(spec):
        for name in names or ():
            x = np.array_split(x, mesh[name], axis)[coords[name]]
    return x


@given(meshes, specs, specs, shapes, st.sampled_from(cases.MOVABLE), cases.generators)
def test_reshard_gives_each_rank_its_part(ranks, mesh, before, after, shape, dtype, rng):
    x = cases.random_array(rng, shape, dtype)
    results = ranks(size_of(mesh), programs.reshard, x, mesh, before, after)
    for rank, (parts, (row, column), full) in enumerate(results):
        expected = part_of(x, mesh, after, rank)
        for part in parts:
            assert_same(part, expected)
        assert_same(x[row:, column:][: expected.shape[0], : expected.shape[1]], expected)
        assert_same(full, x)


@given(meshes, specs, shapes, st.sampled_from([None, 0, -1]), cases.generators)
def test_reductions_match_numpy(ranks, mesh, spec, shape, axis, rng):
    x = cases.random_array(rng, shape, "f8")
    total = cases.exact_sum(x, axis)
    expected = total, total / (x.size // total.size), x.min(axis), x.max(axis)
    for results in ranks(size_of(mesh), programs.sharded_reductions, x, mesh, spec, axis):
        for result, wanted in zip(results, expected, strict=True):
            assert_same(result, wanted)


width = st.tuples(st.integers(0, 3), st.integers(0, 3))


@given(meshes, specs, shapes, st.tuples(width, width), st.tuples(st.booleans(), st.booleans()))
def test_halo_matches_numpy_pad(ranks, mesh, spec, shape, widths, periodic):
    # Each element is its own number, so the padded arrays also say where their ghosts belong.
    whole = x = np.arange(1, math.prod(shape) + 1).reshape(shape)
    for axis in range(2):
        sides = [widths[axis] if each == axis else (0, 0) for each in range(2)]
        whole = np.pad(whole, sides, "wrap" if periodic[axis] else "constant")
    results = ranks(size_of(mesh), programs.halo, x, mesh, spec, widths, periodic)
    for offset, extents, padded, _ in results:
        window = (slice(o, o + n + sum(w)) for o, n, w in zip(offset, extents, widths, strict=True))
        assert_same(padded, whole[tuple(window)])
    if {name for names in spec for name in names or ()} == set(mesh):
        cells = np.concatenate([padded.ravel() for _, _, padded, _ in results])
        expected = x * np.bincount(cells)[x]
        for rank, (*_, summed) in enumerate(results):
            assert_same(summed, part_of(expected, mesh, spec, rank))


def test_a_part_can_be_updated_in_place_but_not_replaced():
    a = sw.shard([1, 2], sw.Mesh(sw.world(), {"x": 1}), ("x",))
    a.local += 1
    with pytest.raises(AttributeError, match="with_local"):
        a.local = a.local + 1
    assert a.full().tolist() == [2, 3]


def test_a_plan_does_not_keep_its_array_alive():
    part = np.ones(3)
    alive = weakref.ref(part)
    mesh = sw.Mesh(sw.world(), {"x": 1})
    plan = sw.from_local(part, mesh, ("x",)).plan(None)
    del part
    assert alive() is None
    assert plan(sw.shard([1, 2, 3], mesh, ("x",))).local.tolist() == [1, 2, 3]


def test_numpy_does_not_take_the_handle_for_an_element():
    with pytest.raises(TypeError, match="full"):
        np.asarray(sw.shard([1, 2], sw.Mesh(sw.world(), {"x": 1}), ("x",)))


def test_a_list_is_not_a_mesh_axis():
    with pytest.raises(sw.ArgumentError, match="no axis"):
        sw.Mesh(sw.world(), {"x": 1}).group(["x"])
