"""`shardwise bench`: what it prints and what it refuses. No test here judges a time."""

import json
import os
import pty
import re
import subprocess

import pytest

SIZED_CALLS = [
    *("all_reduce", "reduce", "scan", "reduce_scatter", "broadcast", "scatter"),
    *("gather", "all_gather", "all_to_all", "send", "sendrecv"),
]


@pytest.fixture
def bench(build_dir):
    program = build_dir / "bin/shardwise"

    def run(*args, launched=None, stderr=subprocess.PIPE):
        launcher = [program, "run", "-n", str(launched)] if launched else []
        command = [*launcher, program, "bench", *args]
        return subprocess.run(
            command, stdout=subprocess.PIPE, stderr=stderr, text=True, timeout=120
        )

    return run


def report_of(result):
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("flags", "transport", "memory"),
    [
        ([], "shm", "ordinary"),
        (["--shared"], "shm", "shared"),
        (["--threads"], "threads", "ordinary"),
    ],
)
def test_every_call_runs_on_uneven_and_empty_parts(bench, flags, transport, memory):
    report = report_of(bench(*SIZED_CALLS, "barrier", "-n3", "--sizes=4,100K", "--json", *flags))
    assert (report["ranks"], report["transport"], report["memory"]) == (3, transport, memory)
    expected = [(call, size) for call in SIZED_CALLS for size in (4, 102400)] + [("barrier", 0)]
    assert [(row["call"], row["bytes"]) for row in report["results"]] == expected
    for row in report["results"]:
        assert row["bytes_per_second"] == pytest.approx(row["bytes"] / row["seconds"], rel=1e-4)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "bfloat16", "complex128"])
def test_sums_are_checked_in_any_dtype(bench, dtype):
    assert report_of(bench("-n5", "--dtype", dtype, "--sizes", "16K", "--json"))["dtype"] == dtype


def test_table_has_a_row_for_each_size_in_the_range(bench):
    result = bench("--min-size", "256", "--max-size", "6KiB")
    assert result.stdout.startswith("2 ranks on shm, float32, ordinary memory\n\nall_reduce\n")
    rows = re.findall(r"^ *(\d+ \w+) +[\d.]+ +[\d.]+$", result.stdout, re.M)
    assert rows == ["256 B", "1 KiB", "4 KiB", "6 KiB"]


@pytest.mark.parametrize("ranks", [1, 3])
def test_uses_the_ranks_of_a_launcher(bench, ranks):
    assert report_of(bench("--sizes", "16", "--json", launched=ranks))["ranks"] == ranks


@pytest.mark.parametrize("flag", ["-n3", "--threads"])
def test_refuses_other_ranks_than_the_launchers(bench, flag):
    result = bench(flag, launched=2)
    assert result.returncode == 2
    assert "shardwise run started 2" in result.stderr


def test_progress_goes_to_a_terminal_and_leaves_the_json_clean(bench):
    controller, terminal = pty.openpty()
    with open(controller, "rb", buffering=0) as screen, open(terminal, "wb") as stderr:
        result = bench("--sizes", "16,1K", "--json", stderr=stderr)
        os.write(terminal, b"\n")
        assert b"[2/2] all_reduce, 1 KiB" in screen.readline()
    assert len(json.loads(result.stdout)["results"]) == 2


def test_help_lists_every_call(bench):
    assert {*SIZED_CALLS, "barrier"} <= set(re.findall(r"\w+", bench("--help").stdout))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("allreduce", "unknown call 'allreduce'"),
        ("--fast", "--fast"),
        ("--dtype float33", "float33"),
        ("--sizes 0", "not '0'"),
        ("--sizes 16,", "not ''"),
        ("--sizes 1X", "not '1X'"),
        ("--sizes 99999999999G", "not '99999999999G'"),
        ("--sizes 6", "not a whole number of float32"),
        ("--sizes 1024G -n 32", "more memory than this machine has"),
        ("--sizes 16 --max-size 1K", "cannot be combined"),
        ("--min-size 2K --max-size 1K", "--min-size is above --max-size"),
        ("send -n 1", "at least 2 ranks"),
    ],
)
def test_bad_arguments_are_explained_once(bench, args, message):
    result = bench(*args.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count(message) == 1
