"""Shardwise beside the fastest MPI at each size: targets T1 to T4."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from bench.harness import MEMORY_KINDS, BenchError, Harness, Mpi, Record
from bench.report import Target, markdown_table, microseconds, print_detail, print_table, times
from bench.sizes import KIB, MIB, format_size

SIZES = (16, KIB, 8 * KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB)


@dataclass(frozen=True)
class Goal:
    """Speeds in units of MPI's: the means by kind of memory, and ordinary memory's least."""

    name: str
    means: dict[str, float]
    least: float | None = None


_T2 = Goal("T2", {"ordinary": 1.4, "shared": 2.0})
_T3 = Goal("T3", {"ordinary": 1.1, "shared": 1.4}, least=0.8)
_T4 = Goal("T4", {"ordinary": 1.2})
GOALS = {
    "all_reduce": Goal("T1", {"ordinary": 1.5, "shared": 2.2}, least=1.0),
    **dict.fromkeys(["reduce_scatter", "reduce"], _T2),
    **dict.fromkeys(["all_gather", "all_to_all", "broadcast", "send", "sendrecv"], _T3),
}


@dataclass(frozen=True)
class Heat:
    """Every contender's seconds at one size, all from one run."""

    size: int
    mpi: str
    seconds: dict[str, float]

    def speed(self, memory: str) -> float:
        return self.seconds["mpi"] / self.seconds[memory]


def _heats_by_size(records: Iterable[Record], call: str) -> list[list[Heat]]:
    """For each size, a heat for each MPI."""
    runs: dict[int, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for record in records:
        if record.call == call:
            runs[record.size][record.mpi][record.contender] = record.value
    return [[Heat(size, *run) for run in runs[size].items()] for size in sorted(runs)]


def against_fastest_mpi(records: Iterable[Record], call: str) -> list[Heat]:
    """For each size, the run whose MPI was fastest.

    Latency changes threefold between runs, so seconds from two runs can't be compared. Shardwise
    is in every run and serves as the yardstick: the fastest MPI is the one that it beats by least.
    """
    return [
        min(heats, key=lambda heat: geometric_mean(map(heat.speed, MEMORY_KINDS)))
        for heats in _heats_by_size(records, call)
    ]


def mean_speed(heats: Iterable[Heat], memory: str) -> float:
    return geometric_mean(heat.speed(memory) for heat in heats)


def judge(goal: Goal, call: str, heats: Sequence[Heat]) -> list[Target]:
    targets = []
    for memory, limit in goal.means.items():
        mean = mean_speed(heats, memory)
        targets.append(Target(goal.name, f"{call}, {memory}: mean speed", mean, "at least", limit))
    if goal.least is not None:
        worst = min(heats, key=lambda heat: heat.speed("ordinary"))
        what = f"{call}, ordinary: least speed ({format_size(worst.size)})"
        targets.append(Target(goal.name, what, worst.speed("ordinary"), "at least", goal.least))
    if goal.name == "T1" and (large := [heat for heat in heats if heat.size >= MIB]):
        ratio, size = max((h.seconds["shared"] / h.seconds["memcpy"], h.size) for h in large)
        what = f"{call}, shared: most time over memcpy's ({format_size(size)})"
        targets.append(Target(goal.name, what, ratio, "at most", 1.25))
    return targets


def _print_heats(call: str, ranks: int, heats: Sequence[Heat]) -> None:
    contenders = ("mpi", *MEMORY_KINDS, "memcpy")
    header = ["Size", "Fastest MPI", "MPI", "Ordinary", "Shared", "memcpy"]
    rows = (
        [format_size(heat.size), heat.mpi]
        + [microseconds(heat.seconds[contender]) for contender in contenders]
        + [times(heat.speed(memory)) for memory in MEMORY_KINDS]
        for heat in heats
    )
    show = print_table if call == "all_reduce" else print_detail
    show(f"{call} on {ranks} ranks, µs", [*header, "Speed, ordinary", "Speed, shared"], rows)


def _print_speeds(title: str, heading: str, series: Mapping[str, Sequence[Heat]]) -> None:
    """A row for each series and kind of memory, and a column for each size."""
    sizes = [format_size(heat.size) for heat in next(iter(series.values()))]
    rows = (
        [name, memory, *(times(h.speed(memory)) for h in heats), times(mean_speed(heats, memory))]
        for name, heats in series.items()
        for memory in MEMORY_KINDS
    )
    print_table(title, [heading, "Memory", *sizes, "Mean"], rows)


def _print_call(call: str, ranks: int, records: Sequence[Record]) -> None:
    _print_heats(call, ranks, against_fastest_mpi(records, call))
    by_mpi = zip(*_heats_by_size(records, call), strict=True)
    series = {heats[0].mpi: heats for heats in by_mpi}
    if call == "all_reduce" and len(series) > 1:
        _print_speeds(f"{call} on {ranks} ranks, speed over each MPI", "MPI", series)


def headline(records: Sequence[Record]) -> str:
    """The README's table."""
    rows = []
    for call in GOALS:
        heats = against_fastest_mpi(records, call)
        cells = [f"`{call}`"]
        for memory in MEMORY_KINDS:
            speeds = [heat.speed(memory) for heat in heats]
            mean = times(mean_speed(heats, memory))
            cells.append(f"{mean} ({min(speeds):.2f} to {max(speeds):.2f})")
        rows.append(cells)
    return markdown_table(["Call", "Ordinary memory", "Shared arrays"], rows)


def _compare(
    harness: Harness, mpis: Sequence[Mpi], ranks: int, goals: dict[str, Goal], sizes: Sequence[int]
) -> list[Target]:
    calls = harness.calls(list(goals))
    records: list[Record] = []
    for mpi in mpis:
        records += harness.run(
            "versus",
            mpi,
            ranks=ranks,
            calls=calls,
            sizes=harness.sizes(sizes),
            rounds=harness.effort(5, quick=3),
            milliseconds=harness.effort(25, quick=6),
        )
    for call in calls:
        _print_call(call, ranks, records)
    heats = {call: against_fastest_mpi(records, call) for call in calls}
    if others := {call: each for call, each in heats.items() if call != "all_reduce"}:
        _print_speeds(f"Other calls on {ranks} ranks, speed over the fastest MPI", "Call", others)
    judged = (judge(goals[call], call, heats[call]) for call in calls if call in goals)
    return [target for targets in judged for target in targets]


def speed(harness: Harness) -> list[Target]:
    """T1 to T3: each call on 2 ranks, beside MPI and memcpy."""
    return _compare(harness, harness.mpis, 2, GOALS, harness.effort(SIZES, quick=SIZES[:-2]))


def crowded(harness: Harness) -> list[Target]:
    """T4: all_reduce on 4 ranks over 2 cores, beside Open MPI."""
    # MPICH never yields its core, so here each of its calls takes milliseconds.
    mpis = [mpi for mpi in harness.mpis if not mpi.is_mpich]
    if not mpis:
        raise BenchError("the crowded suite needs Open MPI")
    sizes = harness.effort(SIZES[:-1], quick=SIZES[:-2])
    return _compare(harness, mpis, 4, {"all_reduce": _T4}, sizes)
