"""`shardwise` and `python -m shardwise`: becomes the program that the package carries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from shardwise import _core


def main() -> NoReturn:
    program = Path(_core.__file__).parent / "bin" / "shardwise"
    # Python ignores these, and the ranks would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(program, ["shardwise", *sys.argv[1:]])


if __name__ == "__main__":
    main()
