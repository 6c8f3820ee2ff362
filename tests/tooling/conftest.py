import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))  # The benchmark driver is not installed.


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def build_dir():
    return ROOT / os.environ.get("SHARDWISE_BUILD_DIR", "build/dev")
