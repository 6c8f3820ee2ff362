"""Markdown pages in which the benchmark owns marked regions, and people own the rest."""

import re
from collections.abc import Mapping
from pathlib import Path

from bench.harness import BenchError


def _span(path: Path, text: str, name: str) -> tuple[int, int]:
    begin, end = f"<!-- bench: {name} -->", f"<!-- end: {name} -->"
    found = re.search(rf"^{re.escape(begin)}\n(.*?)^{re.escape(end)}$", text, re.M | re.S)
    if not found or text.count(begin) > 1:
        raise BenchError(f"{path} needs one line '{begin}', and below it '{end}'")
    return found.span(1)


def read_region(path: Path, name: str) -> str:
    text = path.read_text(encoding="utf-8")
    start, stop = _span(path, text, name)
    return text[start:stop].strip()


def write_regions(path: Path, regions: Mapping[str, str]) -> None:
    """Changes all of the regions or none."""
    text = path.read_text(encoding="utf-8")
    for name, content in regions.items():
        start, stop = _span(path, text, name)
        text = f"{text[:start]}\n{content}\n\n{text[stop:]}"
    replace_file(path, text)


def replace_file(path: Path, text: str) -> None:
    """An interruption or a full disk leaves the old file whole."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
