"""Starts the Python examples on the package that the build made."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD_DIR = ROOT / os.environ.get("SHARDWISE_BUILD_DIR", "build/dev")


def launch(name, ranks, *arguments):
    if not (BUILD_DIR / "python/shardwise").is_dir():
        pytest.fail(f"{BUILD_DIR} has no Python package: build it, or set SHARDWISE_BUILD_DIR")
    launcher = [BUILD_DIR / "bin/shardwise", "run", "-n", ranks]
    command = [*launcher, sys.executable, ROOT / "examples" / name, *arguments]
    settings = {"PYTHONPATH": str(BUILD_DIR / "python"), "SHARDWISE_TIMEOUT": "120"}
    words = [str(word) for word in command]
    return subprocess.run(
        words, env=os.environ | settings, capture_output=True, text=True, timeout=300
    )


def report(name, ranks, *arguments):
    """The "label: value" lines of a run that succeeds."""
    result = launch(name, ranks, *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return dict(line.split(": ", 1) for line in result.stdout.splitlines() if ": " in line)
