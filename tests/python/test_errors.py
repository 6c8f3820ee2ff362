"""The error classes, and that one rank's bad argument is every rank's error."""

import pickle
import threading

import numpy as np
import programs
import pytest

import shardwise as sw


def assert_all_blame_rank_one(results):
    for errors in results:
        blamed = {
            name: type(e) is sw.ArgumentError and "rank 1" in str(e) for name, e in errors.items()
        }
        assert all(blamed.values()), {name: errors[name] for name in errors if not blamed[name]}


@pytest.mark.parametrize("started", [False, True])
def test_an_array_that_fails_to_convert_raises_on_all_ranks(ranks, started):
    assert_all_blame_rank_one(ranks(3, programs.bad_array_on_rank_one, started))


def test_an_option_that_fails_to_convert_raises_on_all_ranks(ranks):
    assert_all_blame_rank_one(ranks(3, programs.bad_option_on_rank_one))


def test_an_objects_own_error_reaches_all_ranks():
    class Broken:
        def __dlpack__(self, **options):
            raise RuntimeError("no memory to show \udc80")

    def program(g):
        return programs.error_of(g.all_reduce, Broken() if g.rank else 1.0)

    for error in sw.run_threads(2, program):
        assert "RuntimeError: no memory to show" in str(error)


@pytest.mark.parametrize(
    ("error", "built_in"),
    [
        (sw.ArgumentError("why"), ValueError),
        (sw.MismatchError("why"), ValueError),
        (sw.PeerLostError("why", 2), ConnectionError),
        (sw.TimeoutError("why", (1, 2)), TimeoutError),
        (sw.ResourceError("why"), OSError),
    ],
)
def test_errors_derive_from_built_ins_and_survive_pickling(error, built_in):
    assert isinstance(error, sw.Error)
    assert isinstance(error, built_in)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), "why", vars(error))


def test_a_mismatch_leaves_the_group_usable():
    def program(g):
        with pytest.raises(sw.MismatchError, match="float32"):
            g.all_reduce(np.ones(2, ["f4", "f8"][g.rank]))
        return g.all_reduce(1)

    assert sw.run_threads(2, program) == [2, 2]


def test_a_lost_peer_is_named():
    with pytest.raises(sw.PeerLostError) as caught:
        sw.run_threads(3, lambda g: g.close() if g.rank == 2 else g.barrier())
    assert caught.value.rank == 2


def test_a_timeout_names_the_absent_ranks():
    gave_up = threading.Event()

    def program(g):
        if g.rank == 1:
            return gave_up.wait(60)
        g.timeout = 0.05
        error = programs.error_of(g.barrier)
        gave_up.set()
        return error

    error = sw.run_threads(2, program)[0]
    assert (type(error), error.ranks) == (sw.TimeoutError, (1,))


def test_memory_that_cannot_be_had_is_a_resource_error():
    with pytest.raises(sw.ResourceError):
        sw.run_threads(1, lambda g: g.shared_empty(2**55))


def test_run_threads_raises_the_cause_and_not_its_consequence():
    with pytest.raises(ZeroDivisionError):
        sw.run_threads(3, lambda g: 1 / 0 if g.rank == 2 else g.barrier())


@pytest.mark.parametrize(
    "call",
    [
        lambda: sw.Team(0),
        lambda: sw.Team("2"),
        lambda: sw.Team(2).all_reduce([1]),
        lambda: sw.Team(2).all_reduce([1, object()]),
        lambda: sw.Team(2).all_reduce([1, [[1], [2, 3]]]),
        lambda: sw.Team(2).reduce([1, 2], root=2),
        lambda: sw.run_threads(-1, print),
        lambda: sw.join("name", 2, 2),
        lambda: sw.split_sizes(3, 0),
        lambda: sw.world().send(object(), 0),
        lambda: sw.world().recv(-1),
        lambda: sw.world().shared_empty(-1),
        lambda: sw.world().shared_empty(1, object),
        lambda: sw.world().route([0])(),
        lambda: sw.shard([1], sw.Mesh(sw.world(), {"x": 1}), None).halo().exchange(None),
        lambda: setattr(sw.world(), "timeout", "soon"),
    ],
)
def test_a_bad_local_argument_is_an_argument_error(call):
    with pytest.raises(sw.ArgumentError):
        call()
