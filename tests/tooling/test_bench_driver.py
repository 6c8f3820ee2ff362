"""The comparison with MPI: its arithmetic on made-up times, and one small real run."""

import json
import os
import subprocess
import sys

import pytest

from bench.harness import Record
from bench.sizes import MIB
from bench.suites import sweeps, versus


def records(size, title="A", **seconds):
    return [Record("versus", title, "all_reduce", "float32", size, 2, *x) for x in seconds.items()]


def test_ratios_come_from_one_run_and_the_hardest_mpi():
    # B ran while the machine was three times slower, and is still the harder one to beat.
    first = records(16, "A", mpi=4, ordinary=1, shared=1, memcpy=1)
    second = records(16, "B", mpi=6, ordinary=3, shared=2, memcpy=3)
    (heat,) = versus.against_fastest_mpi(first + second, "all_reduce")
    assert (heat.mpi, heat.speed("ordinary"), heat.speed("shared")) == ("B", 2, 3)


def test_t1_judges_geometric_means_the_worst_size_and_memcpy():
    small = records(16, mpi=8, ordinary=1, shared=2, memcpy=0.1)
    large = records(MIB, mpi=6, ordinary=12, shared=6, memcpy=5)
    heats = versus.against_fastest_mpi(small + large, "all_reduce")
    targets = versus.judge(versus.GOALS["all_reduce"], "all_reduce", heats)
    assert [target.measured for target in targets] == pytest.approx([2, 2, 0.5, 1.2])
    assert [target.holds for target in targets] == [True, False, False, True]


def test_a_cliff_may_span_several_sizes():
    times = {4: 1.0, 8: 3.0, 16: 2.5, 32: 2.0, 64: 9.0}
    sweep = [record for size, time in times.items() for record in records(size, ordinary=time)]
    assert [record.size for record in sweeps.worst_cliff(sweep)] == [8, 32]


def test_the_ladder_has_four_sizes_to_a_doubling():
    sizes = sweeps.ladder(256 * MIB)
    assert sizes[:4] == [4, 8, 12, 16]
    assert sizes[-5::4] == [128 * MIB, 256 * MIB]


@pytest.fixture
def driver(root, build_dir):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("the comparison needs 2 CPUs")

    def run(*args):
        command = [sys.executable, "-m", "bench", "--build-dir", build_dir, "--quick", *args]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)

    return run


def test_every_suite_runs(driver, tmp_path):
    suites = ["speed", "crowded", "half", "memory", "scaling", "cliffs"]
    result = driver(*suites, "--sizes", "16,8K", "--json", tmp_path / "records")
    assert result.returncode == 0, result.stderr
    for target in ["T1", "T2", "T3", "T4", "T5", "Memory", "Scaling", "Cliffs"]:
        assert f"\n| {target} " in result.stdout
    lines = [json.loads(line) for line in (tmp_path / "records").read_text().splitlines()]
    contenders = {"mpi", "ordinary", "shared", "memcpy", *sweeps.FORMS}
    assert {line["contender"] for line in lines} == contenders


def test_a_contender_that_does_nothing_is_caught(driver, tmp_path, monkeypatch):
    source = 'extern "C" int MPI_Allreduce() { return 0; }'
    command = ["c++", "-shared", "-fPIC", "-x", "c++", "-o", tmp_path / "idle.so", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "idle.so"))
    result = driver("speed", "--sizes", "1K")
    assert result.returncode == 1
    assert "wrong result from MPI in all_reduce of 1024 bytes" in result.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("sped", "no suite named sped"),
        ("--mpis other", "no MPI named other"),
        ("--sizes 1X", "not a size"),
        ("--calls allreduce", "unknown call 'allreduce'"),
        ("--sizes 12", "multiples of 8 bytes"),
    ],
)
def test_bad_arguments_are_explained(driver, args, message):
    result = driver(*args.split())
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("second_time", "ratio"), [(6.0, 2.0), (2.0, 1 / 3 * 2)])
def test_a_cliff_counts_if_it_is_there_when_timed_again(second_time, ratio):
    def time_again(sizes):
        assert sizes == [8, 16]
        return records(8, ordinary=second_time) + records(16, ordinary=3.0)

    first = records(4, ordinary=1.0) + records(8, ordinary=5.0) + records(16, ordinary=3.0)
    small, large = sweeps.confirmed_cliff(first, time_again)
    assert small.value / large.value == pytest.approx(ratio)
