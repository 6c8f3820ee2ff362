"""Processes that disagree, die, stop or fork."""

import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from children import (
    PATIENCE,
    assert_error,
    eventually,
    is_listening,
    joined,
    pause,
    results,
    tell,
    unique_name,
)
from programs import error_of

import shardwise as sw

MISMATCHES = {
    ("[2, 3]", "[3, 2]"): lambda g: g.all_reduce(np.ones([(2, 3), (3, 2)][g.rank])),
    ("float32", "int32"): lambda g: g.all_reduce(np.ones(2, ["f4", "i4"][g.rank])),
    ("sum", "max"): lambda g: g.all_reduce(1, ["sum", "max"][g.rank]),
    ("root=0", "root=1"): lambda g: g.broadcast([1], root=g.rank),
    ("all_reduce", "barrier"): lambda g: g.barrier() if g.rank else g.all_reduce(1),
}


def disagree(g):
    return [(error_of(call, g), g.all_reduce(1)) for call in MISMATCHES.values()]


def test_each_mismatch_shows_both_sides_on_both_ranks(children):
    for outcomes in results(children.group(2, disagree)):
        for sides, (error, next_sum) in zip(MISMATCHES, outcomes, strict=True):
            assert_error(error, sw.MismatchError, *sides)
            assert next_sum == 2


def lose_rank_1(g, how):
    g.barrier()
    if g.rank != 1:
        return g.all_reduce(np.ones(10**5))
    if how == "exit":
        os._exit(0)
    if how == "kill with a living child" and os.fork() == 0:
        error_of(pause)  # Until the test ends.
        os._exit(0)
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("how", ["kill", "exit", "kill with a living child"])
def test_a_lost_rank_is_named(children, how):
    for error in results(children.group(3, lose_rank_1, how)[::2]):
        assert_error(error, sw.PeerLostError, "rank 1")
        assert error.rank == 1


def reduce_until_it_fails(g):
    x, out = g.shared_empty(10**6, "i4"), g.shared_empty(10**6, "i4")
    try:
        for turn in range(10**9):
            x[:] = turn
            assert (g.all_reduce(x, out=out) == 2 * turn).all()
            if turn == 2:
                tell()
                g.timeout = 1 if g.rank == 0 else PATIENCE
    except sw.TimeoutError as error:
        ranks = error.ranks
    del x, out
    fresh = [sw.world().shared_empty(10**6, "i4") for _ in range(2)]
    for array in fresh:
        array[:] = -1
    tell(ranks)
    pause()
    return all((array == -1).all() for array in fresh)


def test_a_rank_stopped_amid_transfers_corrupts_nothing_when_it_resumes(children):
    waiting, stopped = ranks = children.group(2, reduce_until_it_fails)
    results(ranks)
    stopped.stop()
    assert waiting.hear() == (1,)
    stopped.resume()
    assert stopped.hear() == (1,)
    waiting.proceed()
    assert waiting.hear() is True


def fork_and_scribble(g):
    result = g.all_reduce(np.ones(10**5))
    if (pid := os.fork()) == 0:
        result[:] = -1
        refused = "fork" in str(error_of(g.barrier))
        g.close()
        os._exit(0 if refused else 1)
    return os.waitpid(pid, 0)[1], set(result), g.all_reduce(1)


def test_a_forked_child_harms_neither_results_nor_the_group(children):
    assert results(children.group(2, fork_and_scribble)) == [(0, {2}, 2)] * 2


def use_shared_memory(g):
    return g.all_reduce(g.shared_empty(10**6, "u1")).size


def test_nothing_remains_after_every_rank_is_killed(children):
    name = unique_name()
    ranks = children.group(2, use_shared_memory)
    assert results(ranks) == [10**6] * 2
    joining = children.start(joined, name, 0, 2, use_shared_memory)
    eventually(lambda: is_listening(name))
    for child in *ranks, joining:
        proc = Path(f"/proc/{child.pid}")
        # The kernel frees a memfd with its last user, and any other shared memory has a name.
        shared = [line for line in (proc / "maps").read_text().splitlines() if " rw-s " in line]
        assert shared
        assert all("/memfd:shardwise" in line for line in shared)
        assert not any(each.read_text() for each in proc.glob("task/*/children"))
        child.kill()
    assert not is_listening(name)
    again = [children.start(joined, name, rank, 2, use_shared_memory) for rank in range(2)]
    assert results(again) == [10**6] * 2


def sums_on_one_core(name, rank):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    g = sw.join(name, rank, 4, timeout=PATIENCE)
    return [g.all_reduce(turn + rank) for turn in range(1000)]


def test_four_ranks_share_one_core(children):
    name = unique_name()
    ranks = [children.start(sums_on_one_core, name, rank) for rank in range(4)]
    assert results(ranks) == [[4 * turn + 6 for turn in range(1000)]] * 4


def gather_ranks(name, rank):
    with sw.join(name, rank, 2, timeout=PATIENCE) as g:
        assert g.all_gather(np.full(10**5, rank))[[0, -1]].tolist() == [0, 1]


def start_ranks_from_a_rank(g, method):
    if g.rank == 0:
        context, name = multiprocessing.get_context(method), unique_name()
        workers = [context.Process(target=gather_ranks, args=(name, rank)) for rank in range(2)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        assert [worker.exitcode for worker in workers] == [0, 0]
    return g.all_reduce(1)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_workers_join_their_own_group(children, method):
    ranks = children.group(2, start_ranks_from_a_rank, method)
    assert [rank.hear() == 2 or rank.stderr() for rank in ranks] == [True, True]
