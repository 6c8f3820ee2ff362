"""The example solver."""

import re

import pytest
from cli_programs import BIN, call, run

POISSON = BIN / "poisson"


def solve(ranks, *grid):
    result = call([*(run(ranks) if ranks else []), POISSON, *grid])
    assert result.returncode == 0, result.stdout + result.stderr
    return float(re.search(r"largest error (\S+), .*passed", result.stdout)[1])


@pytest.mark.parametrize("grid", [(37, 23), (3, 50), (50, 1), (1, 1)])
def test_any_number_of_ranks_gives_the_serial_answer(grid):
    serial = solve(None, *grid)
    for ranks in (2, 3, 5, 8):
        assert solve(ranks, *grid) == pytest.approx(serial, rel=2e-3)


def test_error_falls_fourfold_when_the_spacing_is_halved():
    assert solve(3, 31) / solve(3, 63) == pytest.approx(4, rel=0.02)


def test_rows_are_split_unevenly():
    assert "rows split as 3 3 2 2\n" in call([*run(4), POISSON, 10]).stdout


def test_check_fails_if_the_solver_stops_early():
    result = call([*run(2), POISSON, 40, 40, 5])
    assert result.returncode == 1
    error, allowed = re.search(r"error (\S+), allowed (\S+): FAILED", result.stdout).groups()
    assert float(error) > float(allowed)


@pytest.mark.parametrize("size", ["0", "-3", "ten", "4.5"])
def test_bad_size_is_reported_once(size):
    result = call([*run(3), POISSON, size])
    assert (result.returncode, result.stderr.count(f"'{size}'")) == (2, 1)
