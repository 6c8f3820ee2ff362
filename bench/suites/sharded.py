"""Reshards, routes and halos beside hand-written MPI (T6 to T8), and the cost of planning."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.harness import MEMORY_KINDS, Harness, Record
from bench.report import Target, microseconds, print_table, times
from bench.sizes import KIB
from bench.suites.versus import Heat, against_fastest_mpi


def _race(harness: Harness, job: str, milliseconds: int, **settings: Any) -> list[Record]:
    rounds = harness.effort(5, quick=3)
    milliseconds = harness.effort(milliseconds, quick=milliseconds // 5)
    return [
        record
        for mpi in harness.mpis
        for record in harness.run(
            job, mpi, ranks=2, rounds=rounds, milliseconds=milliseconds, **settings
        )
    ]


def _heats(title: str, records: list[Record], others: dict[str, str]) -> dict[str, Heat]:
    """Prints each case's run with the fastest MPI. `others` are further columns."""
    cases = dict.fromkeys(record.call for record in records)
    heats = {case: against_fastest_mpi(records, case)[0] for case in cases}
    columns = {"mpi": "MPI", **others, "ordinary": "Ordinary", "shared": "Shared"}
    columns["memcpy"] = "memcpy"
    rows = (
        [case, heat.mpi]
        + [microseconds(heat.seconds[contender]) for contender in columns]
        + [times(heat.speed(memory)) for memory in MEMORY_KINDS]
        for case, heat in heats.items()
    )
    header = ["Case", "Fastest MPI", *columns.values(), "Speed, ordinary", "Speed, shared"]
    print_table(f"{title}, µs", header, rows)
    return heats


def reshard(harness: Harness) -> list[Target]:
    """T6: a float32 matrix from rows to columns, beside MPI_Alltoallw."""
    side = harness.effort(4096, quick=1024)
    records = _race(harness, "reshard", 150, side=side)
    (heat,) = _heats(f"reshard of {side}² float32 on 2 ranks", records, {}).values()
    over_memcpy = heat.seconds["shared"] / heat.seconds["memcpy"]
    return [
        Target("T6", "reshard, ordinary: speed", heat.speed("ordinary"), "at least", 1.0),
        Target("T6", "reshard, shared: time over memcpy's", over_memcpy, "at most", 1.25),
    ]


def route(harness: Harness) -> list[Target]:
    """T7: rows by destination, planning included, beside packing and MPI_Alltoallv."""
    rows = harness.effort(1_000_000, quick=100_000)
    records = _race(harness, "route", 100, rows=rows, percents=[2, 50])
    title = f"route of {rows:,} rows of 32 B on each of 2 ranks"
    heats = _heats(title, records, {"mpi_bypass": "MPI, own rows bypass it"})
    return [
        Target("T7", f"route, {case}, {memory}: speed", heat.speed(memory), "at least", limit)
        for case, heat in heats.items()
        for memory, limit in (("ordinary", 1.2), ("shared", 1.5))
    ]


def faster_way(records: list[Record]) -> list[Record]:
    """Lets "mpi" stand for the faster, in each run, of sending in place and packing by hand."""
    packed = {(r.mpi, r.call): r.value for r in records if r.contender == "mpi_packed"}
    return [
        replace(r, value=min(r.value, packed[r.mpi, r.call])) if r.contender == "mpi" else r
        for r in records
    ]


def halo(harness: Harness) -> list[Target]:
    """T8: a halo exchange of width 1, beside MPI_Sendrecv."""
    side = harness.effort(2048, quick=512)
    records = faster_way(_race(harness, "halo", 80, side=side))
    heats = _heats(f"halo exchange of {side}² float64 on 2 ranks", records, {})
    return [
        Target("T8", f"halo, {case}, ordinary: speed", heat.speed("ordinary"), "at least", 1.0)
        for case, heat in heats.items()
    ]


def planning(harness: Harness) -> list[Target]:
    """Time and peak memory to plan one rank's part of a reshard on 1,024 and 4,096 ranks."""
    mpi = harness.mpis[0]
    planner = replace(mpi, program=str(Path(mpi.program).with_name("time_planning")))
    records = harness.run("planning", planner, ranks=1, sides=[32, 64])
    cost = {(record.call, record.contender, record.ranks): record.value for record in records}
    cases = list(dict.fromkeys(record.call for record in records))
    rows = (
        [case]
        + [microseconds(cost[case, "seconds", ranks]) for ranks in (1024, 4096)]
        + [f"{cost[case, 'bytes', ranks] / KIB:,.1f}" for ranks in (1024, 4096)]
        for case in cases
    )
    header = ["Reshard", "µs, 1,024 ranks", "µs, 4,096", "KiB, 1,024 ranks", "KiB, 4,096"]
    print_table("Planning one rank's part of a reshard on a square mesh", header, rows)
    slowest = max(cost[case, "seconds", 4096] for case in cases) * 1e3
    growth = max(cost[case, "bytes", 4096] / cost[case, "bytes", 1024] for case in cases)
    return [
        Target("Planning", "most time on 4,096 ranks", slowest, "at most", 10, " ms"),
        # Growth in step with the ranks is 4, or up to 8 as a vector doubles. Their square gives 16.
        Target("Planning", "most growth in memory, 4 times the ranks", growth, "at most", 8),
    ]
