"""Every collective against NumPy, bit for bit."""

import cases
import numpy as np
import programs
import pytest
from cases import COLLECTIVES, assert_same
from hypothesis import given
from hypothesis import strategies as st

import shardwise as sw

layouts = st.sampled_from(["plain", "fortran", "reversed", "spaced"])


def assert_all_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize("name", COLLECTIVES)
@given(data=st.data(), layout=layouts, started=st.booleans())
def test_group_matches_numpy(ranks, name, data, layout, started):
    case = data.draw(COLLECTIVES[name](name))
    arguments = name, case.args, case.options, layout, started
    assert_all_same(ranks(len(case.args), programs.collective, *arguments), case.expected)


@pytest.mark.parametrize("name", COLLECTIVES)
@given(data=st.data(), has_out=st.booleans())
def test_team_matches_numpy(name, data, has_out):
    case = data.draw(COLLECTIVES[name](name))
    args, options, expected = list(zip(*case.args, strict=True)), case.options[0], case.expected
    if name in ("broadcast", "scatter"):
        args = [args[0][options["root"]]]
    gives_one = name in ("reduce", "gather")
    if gives_one:
        expected = [expected[options["root"]]]
    outs = [np.zeros_like(each) for each in expected]
    if has_out:
        options = {**options, "out": outs[0] if gives_one else outs}
    with sw.Team(len(case.args)) as team:
        result = getattr(team, name)(*args, **options)
    results = [result] if gives_one else result
    assert_all_same(results, expected)
    assert [a is b for a, b in zip(results, outs, strict=True)] == [has_out] * len(outs)


@given(cases.group_sizes, cases.generators, st.sampled_from(cases.MOVABLE), layouts, st.booleans())
def test_sendrecv_passes_arrays_round_a_ring(ranks, size, rng, dtype, layout, started):
    xs = [cases.random_array(rng, (rank, 3), dtype) for rank in range(size)]
    args = [(x, (rank + 1) % size, (rank - 1) % size) for rank, x in enumerate(xs)]
    results = ranks(size, programs.collective, "sendrecv", args, [{}] * size, layout, started)
    assert_all_same(results, xs[-1:] + xs[:-1])


@given(cases.group_sizes, cases.generators, st.integers(1, 3), st.booleans())
def test_route_and_its_reverse_match_numpy(ranks, size, rng, copies, started):
    rows = [rng.integers(-99, 99, (rng.integers(0, 9), 2)) for _ in range(size)]
    to = [rng.integers(-1, size, (len(x), copies)) for x in rows]
    results = ranks(size, programs.route_and_reverse, to, rows, started)
    for rank, (moved, negated, back, counts, packed) in enumerate(results):
        arrivals = np.concatenate(
            [x[np.nonzero(each == rank)[0]] for x, each in zip(rows, to, strict=True)]
        )
        assert_all_same([moved, negated, packed], [arrivals, -arrivals, arrivals])
        assert_same(back, rows[rank] * (to[rank] >= 0).sum(1, keepdims=True))
        assert_same(counts, np.bincount(to[rank][to[rank] >= 0], minlength=size))


def test_recv_from_names_the_sender():
    def program(g):
        return g.recv_from(tag=4) if g.rank == 0 else g.send(7, 0, tag=4) if g.rank == 2 else None

    assert sw.run_threads(3, program)[0] == (7, 2)
