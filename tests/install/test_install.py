"""An outside CMake project builds against an installed copy, and runs under its launcher."""

import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
BUILD_DIR = HERE.parents[1] / os.environ.get("SHARDWISE_BUILD_DIR", "build/dev")


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing, so that any absolute path in it would break."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD_DIR, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def consumer(prefix, tmp_path_factory):
    build = tmp_path_factory.mktemp("consumer")
    run("cmake", "-S", HERE / "consumer", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    return build / "consumer"


def test_installed_program_loads_the_installed_library(prefix):
    libraries = run("ldd", prefix / "bin/shardwise").splitlines()
    (line,) = (line for line in libraries if "libshardwise" in line)
    assert f"=> {prefix}/" in line


def test_example_runs_under_the_installed_launcher(prefix, consumer):
    lines = run(prefix / "bin/shardwise", "run", "-n", "3", consumer).splitlines()
    assert sorted(lines) == [
        f"rank {rank} of 3: total 7.5, max 2, whole (10, 300) ending in 1001, shared sum 3003"
        for rank in range(3)
    ]


def test_example_runs_without_a_launcher(consumer):
    expected = "rank 0 of 1: total 2.5, max 0, whole (10, 100) ending in 999, shared sum 999\n"
    assert run(consumer) == expected


def test_mpi_program_builds_against_the_installed_part(prefix, tmp_path):
    if not (BUILD_DIR / "lib/libshardwise_mpi.so").exists():
        pytest.skip("the build found no MPI")
    assert "threads, shm, mpi" in run(prefix / "bin/shardwise", "info")
    run("cmake", "-S", HERE / "mpi_consumer", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    settings = ["SHARDWISE_TRANSPORT=mpi", "OMPI_MCA_btl=self", "OMPI_MCA_pml=ob1", "UCX_TLS=self"]
    settings.append("OMPI_MCA_ess_singleton_isolated=1")  # Open MPI then starts no daemon.
    assert run("env", *settings, tmp_path / "mpi_consumer") == "mpi: 7\n"
