"""Shardwise beside the fastest MPI at each size: targets T1 to T4."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from bench.harness import MEMORY_KINDS, BenchError, Harness, Mpi, Record
from bench.report import Target, microseconds, print_table, times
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


def against_fastest_mpi(records: Iterable[Record], call: str) -> list[Heat]:
    """For each size, the run whose MPI was fastest.

    Latency changes threefold between runs, so seconds from two runs can't be compared. Shardwise
    is in every run and serves as the yardstick: the fastest MPI is the one that it beats by least.
    """
    runs: dict[int, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for record in records:
        if record.call == call:
            runs[record.size][record.mpi][record.contender] = record.value
    return [
        min(
            (Heat(size, mpi, seconds) for mpi, seconds in runs[size].items()),
            key=lambda heat: geometric_mean(map(heat.speed, MEMORY_KINDS)),
        )
        for size in sorted(runs)
    ]


def judge(goal: Goal, call: str, heats: Sequence[Heat]) -> list[Target]:
    targets = []
    for memory, limit in goal.means.items():
        mean = geometric_mean(heat.speed(memory) for heat in heats)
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


def _print_heats(title: str, heats: Sequence[Heat]) -> None:
    contenders = ("mpi", *MEMORY_KINDS, "memcpy")
    header = ["Size", "Fastest MPI", "MPI", "Ordinary", "Shared", "memcpy"]
    rows = (
        [format_size(heat.size), heat.mpi]
        + [microseconds(heat.seconds[contender]) for contender in contenders]
        + [times(heat.speed(memory)) for memory in MEMORY_KINDS]
        for heat in heats
    )
    print_table(f"{title}, µs", [*header, "Speed, ordinary", "Speed, shared"], rows)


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
    targets = []
    for call in calls:
        heats = against_fastest_mpi(records, call)
        _print_heats(f"{call} on {ranks} ranks", heats)
        if call in goals:
            targets += judge(goals[call], call, heats)
    return targets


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
