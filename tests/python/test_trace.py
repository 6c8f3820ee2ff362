"""SHARDWISE_TRACE."""

import json
import os
import resource
import signal
import time

import numpy as np
import pytest
from children import assert_error, results
from programs import error_of

import shardwise as sw

N = 10**5


def events_of(path):
    name, *events = json.loads(path.read_text())
    assert name["ph"] == "M"
    assert all(each["ph"] == "X" and each["pid"] == name["pid"] for each in events)
    assert all(0 <= each["args"]["wait_us"] <= each["dur"] for each in events)
    return [{"name": each["name"], **each["args"]} for each in events]


def only(events, name):
    (event,) = [each for each in events if each["name"] == name]
    return event


def varied_calls(g):
    g.broadcast(np.ones(2, "u1"))
    g.all_gather(np.ones(N, "u1"))
    g.start.all_to_all(g.shared_empty(3 * N, "u1")).wait()
    if (pair := g.split(0 if g.rank else None)) is not None:
        pair.scan(1)
    error_of(g.reduce, np.ones(g.rank))
    g.sendrecv(np.ones(5, "u1"), (g.rank + 1) % 3, (g.rank - 1) % 3)
    if g.rank == 0:
        g.start.send(np.ones(N, "u1"), 1).wait()
    if g.rank == 1:
        g.recv(0)
    if g.rank == 2:
        time.sleep(0.3)
    g.barrier()


def on_threads(size, program):
    return sw.run_threads(size, program)


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_each_rank_records_its_calls(children, tmp_path, kind):
    folder = tmp_path / "new" / "folder"
    if kind == "threads":
        outcome = children.start(on_threads, 3, varied_calls, SHARDWISE_TRACE=folder).hear()
    else:
        outcome = results(children.group(3, varied_calls, SHARDWISE_TRACE=folder))
    assert outcome == [None] * 3
    assert sorted(os.listdir(folder)) == [f"rank-{rank}.json" for rank in range(3)]
    traces = [events_of(folder / f"rank-{rank}.json") for rank in range(3)]
    for events in traces:
        assert only(events, "broadcast")["path"] == "inline"
        gathered = only(events, "all_gather")
        assert gathered["path"] == ("direct" if kind == "threads" else "staged")
        assert (gathered["ranks"], gathered["bytes_received"]) == (3, 2 * N)
        assert only(events, "all_to_all")["path"] == "direct"
        ring = only(events, "sendrecv")
        assert (ring["bytes_sent"], ring["bytes_received"]) == (5, 5)
        assert [each["name"] for each in events if each["failed"]] == ["reduce"]
    assert only(traces[1], "broadcast")["bytes_received"] == 2
    assert only(traces[2], "scan")["ranks"] == 2
    assert only(traces[0], "send")["bytes_sent"] == only(traces[1], "recv")["bytes_received"] == N
    assert only(traces[1], "recv")["path"] != "none"
    assert max(each["wait_us"] for each in traces[0]) > 10_000


def die_after_one_call(g):
    g.all_reduce(1)
    if g.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return type(error_of(g.barrier))


def test_a_killed_rank_leaves_a_whole_trace(children, tmp_path):
    survivor, _ = children.group(2, die_after_one_call, SHARDWISE_TRACE=tmp_path)
    assert survivor.hear() is sw.PeerLostError
    calls = [
        [(each["name"], each["failed"]) for each in events_of(tmp_path / f"rank-{rank}.json")]
        for rank in range(2)
    ]
    assert calls == [[("all_reduce", False), ("barrier", True)], [("all_reduce", False)]]


def two_groups_in(folder):
    os.chdir(folder)
    return sw.run_threads(1, sw.Group.barrier) + sw.run_threads(1, lambda g: g.all_reduce(1))


def test_a_later_group_does_not_overwrite_a_trace(children, tmp_path):
    assert children.start(two_groups_in, tmp_path, SHARDWISE_TRACE=".").hear() == [None, 1]
    assert only(events_of(tmp_path / "rank-0.json"), "barrier")
    assert only(events_of(tmp_path / "rank-0.2.json"), "all_reduce")


def test_nothing_is_written_when_tracing_is_off(children, tmp_path):
    assert children.start(two_groups_in, tmp_path, SHARDWISE_TRACE="").hear() == [None, 1]
    assert os.listdir(tmp_path) == []


def test_a_bad_folder_is_named(children, tmp_path):
    (tmp_path / "file").touch()
    for error in results(children.group(2, id, SHARDWISE_TRACE=tmp_path / "file")):
        assert_error(error, sw.ResourceError, "SHARDWISE_TRACE", str(tmp_path / "file"))


def outgrow_the_file_limit():
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Python ignores it, but C++ programs don't.
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    return sum(sw.world().all_reduce(1) for _ in range(100))


def test_a_trace_that_cannot_grow_ends_whole_and_the_program_goes_on(children, tmp_path):
    child = children.start(outgrow_the_file_limit, SHARDWISE_TRACE=tmp_path)
    assert child.hear() == 100
    assert 0 < len(events_of(tmp_path / "rank-0.json")) < 100
    assert child.stderr() == "shardwise: rank 0 can't write more of its trace, which ends here\n"
