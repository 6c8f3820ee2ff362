"""The MPI transport across two hosts, beside Open MPI's own collectives: target T12."""

import os
import subprocess
from pathlib import Path

from bench.harness import CORES, Harness, Mpi, Record
from bench.report import Target, microseconds, print_table, times
from bench.sizes import KIB, MIB, format_size

CALLS = ("all_reduce", "reduce_scatter", "broadcast", "all_gather", "all_to_all")
SIZES = (16, KIB, 8 * KIB, 64 * KIB, MIB, 16 * MIB, 64 * MIB)
TWO_HOSTS = Path(__file__).parents[2] / "scripts" / "two-hosts"
_SKIPPED = 77  # The script's status when it can't make its network namespaces.


def _obstacle(mpi: Mpi | None) -> str | None:
    if mpi is None:
        return "it needs the system's Open MPI, which the MPI transport is linked with"
    if os.geteuid() != 0:
        return "making two hosts from network namespaces needs root"
    probe = subprocess.run([TWO_HOSTS, "true"], capture_output=True, text=True, check=False)
    return (probe.stdout + probe.stderr).strip() if probe.returncode == _SKIPPED else None


def _judge(title: str, records: list[Record]) -> list[Target]:
    seconds = {(record.size, record.contender): record.value for record in records}
    ratios = {size: seconds[size, "ordinary"] / seconds[size, "mpi"] for size, _ in seconds}
    rows = (
        [
            format_size(size),
            *(microseconds(seconds[size, contender]) for contender in ("mpi", "ordinary")),
            times(ratio),
        ]
        for size, ratio in ratios.items()
    )
    print_table(f"{title}, µs", ["Size", "Open MPI", "Shardwise", "Time over MPI's"], rows)
    targets = []
    for band, is_large, limit in (("under 1 MiB", False, 2.0), ("from 1 MiB", True, 1.2)):
        if within := [(ratio, size) for size, ratio in ratios.items() if (size >= MIB) == is_large]:
            ratio, size = max(within)
            what = f"{title}, {band}: most time over MPI's ({format_size(size)})"
            targets.append(Target("T12", what, ratio, "at most", limit))
    return targets


def _compare(harness: Harness, mpi: Mpi, per_host: int) -> list[Target]:
    ranks = 2 * per_host
    calls = harness.calls(CALLS)
    sizes = harness.effort(SIZES if ranks <= CORES else SIZES[:-1], quick=SIZES[:-2])
    records = harness.run(
        "cluster",
        mpi,
        ranks=ranks,
        launch=[str(TWO_HOSTS), "--slots", f"{per_host},{per_host}", mpi.program],
        calls=calls,
        sizes=harness.sizes(sizes),
        rounds=harness.effort(5, quick=3),
        milliseconds=harness.effort(100, quick=6),
    )
    targets = []
    for call in calls:
        title = f"{call} on {per_host}+{per_host} ranks"
        targets += _judge(title, [record for record in records if record.call == call])
    return targets


def cluster(harness: Harness) -> list[Target]:
    """T12: collectives across two hosts, which are network namespaces, beside Open MPI."""
    mpi = next((mpi for mpi in harness.mpis if mpi.name == "openmpi"), None)
    obstacle = _obstacle(mpi)
    if mpi is None or obstacle is not None:
        print(f"\nSkipping the cluster suite: {obstacle}")
        return []
    return [target for per_host in (1, 2) for target in _compare(harness, mpi, per_host)]
