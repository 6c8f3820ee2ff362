"""Living in an interpreter: the GIL, Ctrl-C, exit, references and imports."""

import doctest
import gc
import importlib.util
import pkgutil
import signal
import sys
import time
import uuid
import weakref

import numpy as np
import programs
import pytest

import shardwise as sw

# Two ranks in one process, of which `absent` makes no call.
PAIR = """
        import threading, time, uuid
        from concurrent.futures import ThreadPoolExecutor
        name = uuid.uuid4().hex
        with ThreadPoolExecutor(2) as pool:
            g, absent = pool.map(lambda rank: sw.join(name, rank, 2), range(2))
"""


@pytest.mark.parametrize(
    "wait", [lambda g: g.all_reduce(1), lambda g: g.start.all_reduce(1).wait()]
)
def test_python_runs_while_a_rank_waits(wait):
    def program(g):
        g.timeout = 20
        time.sleep(0.05 * g.rank)  # Rank 1 needs the GIL to wake, while rank 0 is in the call.
        return wait(g)

    assert sw.run_threads(2, program) == [2, 2]


# A job that a shell starts in the background ignores SIGINT, and so would its children.
HEAR_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"


def interrupt(child):
    assert child.stdout.readline() == "waiting\n"
    time.sleep(0.2)
    child.send_signal(signal.SIGINT)
    return child.communicate(timeout=10)


@pytest.mark.parametrize(
    "wait",
    [
        "sw.join(sys.argv[1], 0, 2)",
        "sw.join(sys.argv[1], 1, 2)",
        "sw.run_threads(2, lambda g: g.recv(1 - g.rank))",
    ],
)
def test_ctrl_c_interrupts(python, wait):
    child = python(f"{HEAR_CTRL_C}; print('waiting'); {wait}", uuid.uuid4().hex)
    assert interrupt(child)[1].endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize("wait", ["g.barrier()", "g.recv(1)", "g.start.all_reduce(1).wait()"])
def test_ctrl_c_interrupts_a_call_and_closes_the_group(python, wait):
    child = python(f"""{PAIR}
        {HEAR_CTRL_C}
        try:
            print("waiting")
            {wait}
        except KeyboardInterrupt:
            try:
                absent.barrier()
            except sw.Error:
                print("closed")
    """)
    assert interrupt(child) == ("closed\n", "")


@pytest.mark.parametrize(
    "alive",
    [
        "team = sw.Team(3); team.all_reduce([1, 2, 3]); x = g.shared_empty(9); w = sw.world()",
        "work = g.start.all_reduce(np.ones(10**5)); message = g.start.recv(1)",
        "g.start.all_reduce(np.ones(10**5)); g.start.recv(1); del g",
        "daemon(g.barrier)",
        "daemon(lambda: [sw.world().all_reduce([1]) for _ in iter(int, 1)])",
        "daemon(lambda: [sw.Team(2).all_reduce([1, 2]) for _ in iter(int, 1)])",
        "daemon(sw.run_threads, 2, lambda g: [g.all_reduce([1]) for _ in iter(int, 1)])",
        "daemon(sw.run_threads, 2, lambda g: [time.sleep(0.001) for _ in iter(int, 1)])",
        "daemon(lambda: [sw.run_threads(2, id) for _ in iter(int, 1)])",
        "daemon(sw.world().all_reduce, SlowToConvert())",
    ],
)
def test_exit_is_clean(python, alive):
    child = python(f"""{PAIR}
        class SlowToConvert:
            def __dlpack__(self, **options):
                while True: time.sleep(0.001)
        def daemon(target, *args):
            threading.Thread(target=target, args=args, daemon=True).start()
            time.sleep(0.05)
        {alive}
    """)
    assert (*child.communicate(timeout=10), child.returncode) == ("", "", 0)


def test_dropped_work_keeps_its_arrays_until_it_is_done():
    def program(g):
        if g.rank == 1:
            g.recv(0)
            return g.all_reduce(np.ones(10**5))[-1], g.barrier()
        x = np.ones(10**5)
        alive = weakref.ref(x)
        g.start.all_reduce(x)
        del x
        was_kept = alive() is not None
        g.send(0, 1)
        g.barrier()
        sw.world().start.barrier().wait()
        return was_kept, alive() is None

    assert sw.run_threads(2, program) == [(True, True), (2, None)]


def test_calls_leak_no_references():
    x, out, records = np.ones(4), np.ones(4), np.zeros(2, "i4,f4")
    team = sw.Team(2)

    def program(g):
        g.all_reduce(x, out=x.copy()), g.start.all_gather(records).wait(), g.sum([1.0])
        g.route([0, 1, 0, 1])(x, x), g.shared_empty(2), programs.error_of(g.all_reduce, None)
        a = sw.from_local(x, sw.Mesh(g, {"x": 2}), ("x",))
        a.full(), a.sum(), a.plan(None).start(a).wait(), a.halo().empty()

    def counts_after(rounds):
        for _ in range(rounds):
            sw.run_threads(2, program)
            team.reduce([x, x], out=out)
        gc.collect()
        references = [sys.getrefcount(each) for each in (x, out, x.dtype, records.dtype, program)]
        return references, sys.getallocatedblocks()

    references, blocks = counts_after(100)
    references_later, blocks_later = counts_after(300)
    assert references_later == references
    assert blocks_later - blocks < 300


def test_import_loads_no_framework(python, tmp_path):
    for name in "torch", "jax", "ml_dtypes":
        (tmp_path / f"{name}.py").write_text(f"print('{name} was imported')")
    script = f"sys.path.insert(0, {str(tmp_path)!r}); import shardwise as sw; "
    child = python(script + "print(sw.world().all_reduce([1]))", prelude="import sys")
    assert child.communicate(timeout=60) == ("[1]\n", "")


def test_the_examples_in_docstrings_are_right():
    attempted = 0
    for name in ["", *(f".{each.name}" for each in pkgutil.iter_modules(sw.__path__))]:
        if name in (".jax", ".torch") and not importlib.util.find_spec(name[1:]):
            continue  # These import their framework, which is an optional extra.
        module = importlib.import_module(f"shardwise{name}")
        result = doctest.testmod(module, extraglobs={"sw": sw, "np": np})
        assert result.failed == 0
        attempted += result.attempted
    assert attempted > 30
