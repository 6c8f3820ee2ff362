"""A picture for notebooks of which rank holds which part of a sharded array."""

import html
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

# For each axis, the number of a part.
Shard = tuple[int, ...]

_WIDTH, _HEIGHT, _STRIP_HEIGHT, _MARGIN = 480, 240, 48, 24
_MOST_PANELS = 8
# A rectangle and its tooltip take about 300 bytes, and a notebook keeps every output.
_MOST_CELLS = 1024
_MOST_RUNS = 4
_LETTER_WIDTH, _LINE_HEIGHT = 7, 14


def _holders(mesh: Mapping[str, int], spec: Sequence[Sequence[str]]) -> dict[Shard, list[int]]:
    holders = defaultdict(list)
    for rank, place in enumerate(itertools.product(*map(range, mesh.values()))):
        coords = dict(zip(mesh, place, strict=True))
        shard = [0] * len(spec)
        for axis, names in enumerate(spec):
            for name in names:
                shard[axis] = shard[axis] * mesh[name] + coords[name]
        holders[tuple(shard)].append(rank)
    return dict(sorted(holders.items()))


def _list_ranks(ranks: Sequence[int]) -> str:
    """Such as "0-2, 5", cut short if there are many runs."""
    runs = []
    for _, pairs in itertools.groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0]):
        first, *rest = (rank for _, rank in pairs)
        runs.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ", ".join(runs if len(runs) <= _MOST_RUNS else [*runs[:_MOST_RUNS], "…"])


def _name_ranks(ranks: Sequence[int]) -> str:
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {_list_ranks(ranks)}"


class _Layout:
    """Two axes are drawn, split ones first. Each part of the other axes gets a panel."""

    def __init__(self, sizes: Sequence[Sequence[int]], rank: int) -> None:
        self.rank = rank
        self.edges = [[0, *itertools.accumulate(parts)] for parts in sizes]
        self.drawn = sorted(sorted(range(len(sizes)), key=lambda a: len(sizes[a]) == 1)[:2])
        self.height = _HEIGHT if len(self.drawn) == 2 else _STRIP_HEIGHT

    def is_empty(self, shard: Shard) -> bool:
        return any(edges[i] == edges[i + 1] for edges, i in zip(self.edges, shard, strict=True))

    def slices(self, shard: Shard, whole: Sequence[int] = ()) -> str:
        bounds = (f"{edges[i]}:{edges[i + 1]}" for edges, i in zip(self.edges, shard, strict=True))
        return f"[{', '.join(':' if axis in whole else b for axis, b in enumerate(bounds))}]"

    def _span(self, shard: Shard, axis: int, length: int) -> tuple[float, float]:
        edges, part = self.edges[axis], shard[axis]
        return length * edges[part] / edges[-1], length * (edges[part + 1] - edges[part]) / edges[
            -1
        ]

    def _cell(self, shard: Shard, ranks: Sequence[int]) -> str:
        x, width = self._span(shard, self.drawn[-1], _WIDTH) if self.drawn else (0, _WIDTH)
        has_rows = len(self.drawn) == 2
        y, height = self._span(shard, self.drawn[0], self.height) if has_rows else (0, self.height)
        # Steps of the golden angle keep neighbours' colours apart.
        fill = f"hsl({ranks[0] * 137.5 % 360:.0f},60%,80%)"
        stroke = 'stroke="black" stroke-width="3"' if self.rank in ranks else 'stroke="gray"'
        cell = (
            f'<g><title>{_name_ranks(ranks)}: {self.slices(shard)}</title><rect x="{x:.1f}" '
            f'y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{fill}" {stroke}/>'
        )
        for label in (f"{_name_ranks(ranks)}: {self.slices(shard)}", _list_ranks(ranks)):
            if len(label) * _LETTER_WIDTH <= width and height >= _LINE_HEIGHT:
                middle = f'x="{x + width / 2:.1f}" y="{y + height / 2:.1f}"'
                return f"{cell}<text {middle}>{label}</text></g>"
        return f"{cell}</g>"

    def panel(self, caption: str, shards: Mapping[Shard, Sequence[int]]) -> str:
        # This rank's comes last, so that nothing covers its outline.
        order = sorted(shards, key=lambda shard: self.rank in shards[shard])
        width, height = _WIDTH + 4, self.height + _MARGIN + 2
        return (
            f'<svg role="img" width="{width}" height="{height}" '
            f'viewBox="-2 {-_MARGIN} {width} {height}" font-family="sans-serif" font-size="12" '
            'text-anchor="middle" dominant-baseline="central">'
            f'<text x="{_WIDTH // 2}" y="{-_MARGIN // 2}" fill="currentColor">{caption}</text>'
            f"{''.join(self._cell(shard, shards[shard]) for shard in order)}</svg>"
        )

    def caption(self, shard: Shard) -> str:
        ways = ("down", "across")[2 - len(self.drawn) :]
        axes = ", ".join(f"axis {a} {way}" for a, way in zip(self.drawn, ways, strict=True))
        return f"{self.slices(shard, whole=self.drawn)}: {axes}" if len(shard) > 2 else axes


def _draw_panels(layout: _Layout, shards: Mapping[Shard, Sequence[int]]) -> list[str]:
    panels: dict[str, dict[Shard, Sequence[int]]] = defaultdict(dict)
    for shard, ranks in shards.items():
        panels[layout.caption(shard)][shard] = ranks
    cells = max(map(len, panels.values()), default=1)
    shown = list(panels.items())[: min(_MOST_PANELS, _MOST_CELLS // cells)]
    parts = [layout.panel(caption, panel) for caption, panel in shown]
    if left_out := len(shards) - sum(len(panel) for _, panel in shown):
        parts.append(f"<div>{left_out} of {len(shards)} parts are not drawn.</div>")
    return parts


def draw_layout(
    title: str,
    mesh: Mapping[str, int],
    spec: Sequence[Sequence[str]],
    sizes: Sequence[Sequence[int]],
    rank: int,
) -> str:
    """HTML with a rectangle for each part, to scale along each axis, and `rank`'s outlined."""
    layout = _Layout(sizes, rank)
    holders = _holders(mesh, spec)
    filled = {shard: ranks for shard, ranks in holders.items() if not layout.is_empty(shard)}
    parts = [f"<div><code>{html.escape(title)}</code></div>", *_draw_panels(layout, filled)]
    if idle := [each for shard in holders.keys() - filled.keys() for each in holders[shard]]:
        parts.append(f"<div>Empty on {_name_ranks(idle)}.</div>")
    own = next(shard for shard, ranks in holders.items() if rank in ranks)
    parts.append(
        f"<div>This is rank {rank}, which holds {layout.slices(own) if own else 'it'}.</div>"
    )
    return f"<div>{''.join(parts)}</div>"
