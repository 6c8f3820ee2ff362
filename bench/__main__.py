"""The command line: `python3 -m bench`, from the top of the source tree."""

import argparse
import json
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from bench.harness import BenchError, Harness, choose_cpus, find_mpis
from bench.report import Target, print_targets
from bench.sizes import parse_size
from bench.suites import cluster, memory, python, sharded, sums, sweeps, versus

SUITES: dict[str, Callable[[Harness], list[Target]]] = {
    "speed": versus.speed,
    "crowded": versus.crowded,
    "half": sweeps.half,
    "reshard": sharded.reshard,
    "route": sharded.route,
    "halo": sharded.halo,
    "planning": sharded.planning,
    "sums": sums.sums,
    "python": python.python,
    "cluster": cluster.cluster,
    "memory": memory.memory,
    "scaling": sweeps.scaling,
    "cliffs": sweeps.cliffs,
}
DEFAULT_SUITES = (
    "speed",
    "crowded",
    "half",
    "reshard",
    "route",
    "halo",
    "planning",
    "sums",
    "python",
    "cluster",
    "memory",
    "scaling",
)


def words(text: str) -> list[str]:
    return text.split(",")


def size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


def sizes(text: str) -> list[int]:
    return [size(word) for word in words(text)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python3 -m bench",
        description="Measures Shardwise beside MPI and memcpy, and prints Markdown tables.",
        epilog="suites:\n" + "\n".join(f"  {name:9}{run.__doc__}" for name, run in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"default: {' '.join(DEFAULT_SUITES)}")
    add("--calls", type=words, help="such as all_reduce,send")
    add("--sizes", type=sizes, help="such as 16,64K,1M")
    add("--max-size", type=size, metavar="SIZE", help="leave out larger sizes")
    add("--mpis", type=words, help="such as openmpi,mpich5 (default: all that were built)")
    add("--quick", action="store_true", help="smaller sizes and fewer calls, for tuning")
    add("--json", type=Path, metavar="FILE", help="also write every measurement as JSON lines")
    add("--build-dir", type=Path, default=Path("build/bench"), help="default: %(default)s")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.suites if name not in SUITES]:
        parser.error(f"no suite named {', '.join(unknown)}; there are {', '.join(SUITES)}")
    return arguments


def describe(harness: Harness) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else platform.machine()}, CPUs {harness.cpus}. "
        f"Beside {', '.join(mpi.title for mpi in harness.mpis)}. Speeds are multiples of MPI's."
    )


def measure(arguments: argparse.Namespace) -> None:
    harness = Harness(
        mpis=find_mpis(arguments.build_dir, arguments.mpis),
        cpus=choose_cpus(),
        quick=arguments.quick,
        only_calls=arguments.calls,
        only_sizes=arguments.sizes,
        max_size=arguments.max_size,
    )
    print(describe(harness))
    targets = []
    for name in arguments.suites or DEFAULT_SUITES:
        targets += SUITES[name](harness)
    partial = arguments.quick or arguments.sizes or arguments.max_size or arguments.mpis
    print_targets("Targets, judged on a partial run" if partial else "Targets", targets)
    if arguments.json:
        arguments.json.write_text("".join(f"{json.dumps(asdict(r))}\n" for r in harness.records))


def main() -> None:
    """A missed target is a result, not a failure: only a failed measurement exits non-zero."""
    try:
        measure(parse_arguments())
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
