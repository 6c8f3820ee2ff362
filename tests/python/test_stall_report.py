"""A long wait says which ranks it waits for, and what they are doing."""

import threading

import numpy as np
import pytest
from children import assert_error, eventually, pause, results, tell
from programs import error_of

import shardwise as sw

SOON = {"SHARDWISE_STALL_REPORT": 0.2}


def send_send(g, other):
    g.send(np.zeros(4 * 10**6, "i4"), 1 - g.rank)


def recv_recv(g, other):
    g.recv(1 - g.rank)


def cross_group(g, other):
    other.all_reduce(1) if g.rank else g.barrier()


def started(g, other):
    (other.start.all_reduce(1) if g.rank else g.start.barrier()).wait()


def on_cue(g, call):
    other = g.split(0)
    g.barrier()
    tell()
    pause()
    if g.rank == 0:
        g.timeout = 0.8
    call(g, other)


def warning_of(child, call):
    """Setting up may be slow enough to warn too, so tests look for the call's own line."""
    return eventually(lambda: [x for x in child.stderr().splitlines() if f": {call} on" in x])[-1]


@pytest.mark.parametrize(
    ("program", "calls", "doing"),
    [
        (send_send, ("send", "send"), "is in send, waiting for rank 0"),
        (recv_recv, ("recv", "recv"), "is in recv, waiting for rank 0"),
        (cross_group, ("barrier", "all_reduce"), "is in all_reduce on another group, waiting for"),
        (started, ("barrier", "all_reduce"), "is in all_reduce on another group, waiting for"),
    ],
)
def test_a_deadlock_explains_itself(children, program, calls, doing):
    first, second = ranks = children.group(2, on_cue, program, **SOON)
    results(ranks)
    second.proceed()
    assert warning_of(second, calls[1]) == (
        f"shardwise: {calls[1]} on rank 1 has waited 0.2 s for rank 0, and gives up after 60 s; "
        "rank 0 is not waiting in any Shardwise call"
    )
    first.proceed()
    error = first.hear()
    assert_error(error, sw.TimeoutError, f"{calls[0]}: rank 1 did not arrive in 0.8 s", doing)
    assert f"; rank 1 {doing}" in warning_of(first, calls[0])


@pytest.mark.parametrize(
    ("stop", "doing"),
    [(True, "is stopped by a signal or a debugger"), (False, "is not waiting in any Shardwise")],
)
def test_an_absent_rank_is_described(children, stop, doing):
    first, second = ranks = children.group(2, on_cue, recv_recv, **SOON)
    results(ranks)
    if stop:
        second.stop()
    first.proceed()
    assert_error(first.hear(), sw.TimeoutError, f"; rank 1 {doing}")
    assert f"; rank 1 {doing}" in warning_of(first, "recv")
    assert first.stderr().count(": recv on") == 1


def test_threads_are_described_too():
    waiting = threading.Event()

    def program(g):
        if g.rank == 1:
            waiting.set()
            return error_of(g.recv, 0)
        waiting.wait()
        g.timeout = 1
        return error_of(g.barrier)

    error = sw.run_threads(2, program)[0]
    assert_error(error, sw.TimeoutError, "; rank 1 is in recv, waiting for rank 0")
