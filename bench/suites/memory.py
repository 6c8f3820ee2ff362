"""The memory bound. jobs/memory.cpp says what is counted."""

from bench.harness import MEMORY_KINDS, Harness
from bench.report import Target, print_table
from bench.sizes import MIB, format_size
from bench.suites.versus import GOALS


def memory(harness: Harness) -> list[Target]:
    """Peak resident memory of a rank, beyond its input and output."""
    calls = harness.calls([*GOALS, "scan", "scatter", "gather"])
    sizes = harness.sizes(harness.effort([16 * MIB, 256 * MIB], quick=[16 * MIB]))
    runs = {
        f"{format_size(size)}, {kind}": harness.run("memory", calls=calls, size=size, memory=kind)
        for kind in MEMORY_KINDS
        for size in sizes
    }
    rows = (
        [call, *(f"{records[index].value / MIB:.1f}" for records in runs.values())]
        for index, call in enumerate(calls)
    )
    print_table("Peak extra memory of a rank, MiB", ["Call", *runs], rows)
    most = max(record.value for records in runs.values() for record in records)
    return [Target("Memory", "most extra memory in any call", most / MIB, "at most", 16, " MiB")]
