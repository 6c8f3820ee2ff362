"""What goes in, without a copy, and comes out as the same kind."""

import array
import ctypes

import ml_dtypes
import numpy as np
import pytest
from cases import assert_same

import shardwise as sw


def on_two(name, x, **options):
    return sw.run_threads(2, lambda g: getattr(g, name)(x, **options))[1]


def borrowed(x):
    return sw.from_local(x, sw.Mesh(sw.world(), {"x": 1}), None).local


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


class OnlyInterface:
    def __init__(self, values):
        self.values, self.__array_interface__ = values, values.__array_interface__


@pytest.mark.parametrize(
    ("x", "doubled"),
    [
        (3, 6),
        (2**63 + 1, 2),
        (1.5, 3.0),
        (1 + 2j, 2 + 4j),
        (True, True),
        ([], []),
        ([[1, 2], [3, 4]], [[2, 4], [6, 8]]),
        ((1.0, 2.0), (2.0, 4.0)),
        (np.float32(2), np.float32(4)),
        (np.float64(2), np.float64(4)),
        (ml_dtypes.bfloat16(2), ml_dtypes.bfloat16(4)),
        (np.array(2), np.array(4)),
        (b"\x01\x02", b"\x02\x04"),
        (bytearray([1, 2]), bytearray([2, 4])),
        (array.array("q", [1, 2]), array.array("q", [2, 4])),
        (memoryview(array.array("d", [1, 2])), memoryview(array.array("d", [2, 4]))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_same_kind_comes_out(x, doubled):
    started = sw.run_threads(2, lambda g: g.start.all_reduce(x).wait())[0]
    for result in on_two("all_reduce", x), started, sw.Team(2).all_reduce([x, x])[1]:
        assert type(result) is type(doubled)
        assert result == doubled


@pytest.mark.parametrize(
    "wrap", [np.asarray, np.flip, OnlyDLPack, OnlyInterface, memoryview, np.ctypeslib.as_ctypes]
)
def test_memory_is_read_and_written_in_place(wrap):
    values = np.arange(4.0)
    assert np.shares_memory(borrowed(wrap(values)), values)
    out = wrap(values)
    assert sw.world().all_reduce(np.full(4, 7.0), out=out) is out
    assert values.tolist() == [7.0] * 4


@pytest.mark.parametrize(
    "x",
    [
        np.broadcast_to(np.arange(3), (2, 3)),
        np.frombuffer(bytes(range(16)), "i4"),
        np.array([(1, 2.5), (3, 4.5)] * 20, "u1,f8")["f1"],
        np.arange(3, dtype=np.longlong),
        np.arange(3, dtype=">i4"),
        np.arange(3, dtype=">c16"),
        (ctypes.c_int32.__ctype_be__ * 3)(1, 2, 3),
        OnlyInterface(np.arange(3, dtype=">f8")),
    ],
    ids=["broadcast", "read-only", "unaligned", "longlong", ">i4", ">c16", ">buffer", ">interface"],
)
def test_odd_arrays_give_the_right_numbers(x):
    assert_same(on_two("all_reduce", x), np.asarray(x) * 2)


@pytest.mark.parametrize(
    "dtype",
    [
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e5m2,
        np.longdouble,
        "U2",
        "m8[ms]",
        [("id", ">i4"), ("at", "f4", (3,)), ("inner", [("w", ml_dtypes.bfloat16)])],
        [(f"a_long_name_for_field_{i}", "u1") for i in range(60)],
        [(("The title", "name"), "i4")],
        np.dtype("u1,f8", align=True),
    ],
)
def test_a_receiver_learns_the_dtype(dtype):
    x = np.ones(3, dtype)
    results = sw.run_threads(2, lambda g: g.broadcast(None if g.rank else x))
    assert results[1].dtype == x.dtype
    assert np.array_equal(results[1], x)


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        (np.array([object()]), "pointers"),
        (np.zeros(1, "i4,O"), "pointers"),
        (np.ma.array([1, 2], mask=[0, 1]), "mask"),
        (np.zeros((1,) * 9), "8"),
        ([[1], [2, 3]], "shape"),
        ([2**64], "64 bits"),
        ([2**63 + 1, -1], "64 bits"),
        ("text", "str"),
        (None, "None"),
        ({1: 2}, "dict"),
    ],
)
def test_what_cannot_be_moved_is_refused(x, reason):
    with pytest.raises(sw.ArgumentError, match=reason):
        on_two("all_gather", x)


def test_large_unsigned_integers_in_a_list_keep_their_bits():
    assert on_two("all_gather", [2**63 + 1, 1]) == [2**63 + 1, 1] * 2


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, "i4,i4"])
def test_what_can_only_be_moved_is_not_reduced(dtype):
    with pytest.raises(sw.ArgumentError):
        on_two("all_reduce", np.zeros(2, dtype))


def test_dtypes_of_one_size_are_told_apart():
    dtypes = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
    with pytest.raises(sw.MismatchError):
        sw.run_threads(2, lambda g: g.all_gather(np.zeros(2, dtypes[g.rank])))


@pytest.mark.parametrize("x", [array.array("d", [0]), b"0", bytearray(1)])
def test_a_buffer_never_reinterprets_the_dtype_of_the_root(x):
    results = sw.run_threads(2, lambda g: g.broadcast(x if g.rank else np.array([1, 300])))
    assert list(results[1]) == [1, 300]


@pytest.mark.parametrize(
    "out",
    [
        np.frombuffer(bytes(16)),
        np.zeros(2, ">f8"),
        np.zeros(2, "f4"),
        np.zeros(3),
        np.lib.stride_tricks.as_strided(np.zeros(1), (2,), (0,)),
        [0.0, 0.0],
    ],
    ids=["read-only", "swapped", "dtype", "shape", "overlapping", "list"],
)
def test_an_out_that_does_not_fit_is_refused(out):
    with pytest.raises(sw.ArgumentError):
        sw.world().all_reduce(np.ones(2), out=out)
    assert not np.any(out)


def test_results_are_private_and_outlive_the_group():
    x = np.arange(3)
    (result,) = sw.run_threads(1, lambda g: g.all_reduce(x))
    result += 1
    assert (x.tolist(), result.tolist()) == ([0, 1, 2], [1, 2, 3])


def test_a_range_serves_as_indices_even_when_empty():
    def program(g):
        values, rows = [1.0, 2.0][: 2 * g.rank], range(2 * g.rank)
        return g.route(rows)(values), g.sum_by_index(values, rows, 1)

    assert sw.run_threads(2, program) == [([1.0], [1.0]), ([2.0], [2.0])]


def test_a_mask_inside_a_list_is_not_dropped():
    with pytest.raises(sw.ArgumentError, match="masked"):
        on_two("all_reduce", [[np.ma.masked_array([1, 2], [0, 1])]])


def test_a_dtype_that_no_memoryview_can_hold_gives_an_array():
    dates = np.array([5], "M8[s]")
    results = sw.run_threads(2, lambda g: g.broadcast(memoryview(b"") if g.rank else dates))
    assert_same(results[1], dates)


def test_a_row_beyond_int64_is_named_as_given():
    with pytest.raises(sw.ArgumentError, match=str(2**64 - 1)):
        sw.world().route_indices(1, [np.array([2**64 - 1], np.uint64)])


def test_an_empty_range_holds_integers():
    assert sw.run_threads(3, lambda g: g.all_gather(range(g.rank))) == [[0, 0, 1]] * 3
