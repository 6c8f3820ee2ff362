"""Markdown tables, and targets with their verdicts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    name: str
    what: str
    measured: float
    bound: Literal["at least", "at most"]
    limit: float
    unit: str = "×"

    @property
    def holds(self) -> bool:
        if self.bound == "at least":
            return self.measured >= self.limit
        return self.measured <= self.limit


def microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}×"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    body = list(rows)
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    print(f"\n### {title}\n")
    for row in [header, ["-" * width for width in widths], *body]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |", flush=True)


def print_targets(title: str, targets: Iterable[Target]) -> None:
    rows = (
        [
            target.name,
            target.what,
            f"{target.measured:.2f}{target.unit}",
            f"{target.bound} {target.limit:g}{target.unit}",
            "yes" if target.holds else "**no**",
        ]
        for target in targets
    )
    print_table(title, ["Target", "What", "Measured", "Needed", "Holds"], rows)
