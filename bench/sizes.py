"""Sizes in bytes, as people write them."""

import re

KIB = 1 << 10
MIB = 1 << 20
_UNITS = {"G": 1 << 30, "M": MIB, "K": KIB}


def parse_size(text: str) -> int:
    """Read "16", "64K" or "1MiB"; units are powers of 1024."""
    match = re.fullmatch(r"([1-9]\d*)(?:([KMG])(?:I?B)?|B)?", text.upper())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 16, 64K or 1M")
    return int(match[1]) * _UNITS.get(match[2], 1)


def format_size(size: int) -> str:
    for prefix, unit in _UNITS.items():
        if size >= unit:
            return f"{size / unit:.4g} {prefix}iB"
    return f"{size} B"
