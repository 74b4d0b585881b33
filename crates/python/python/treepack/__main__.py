"""The `treepack` command."""

import signal
import sys

from ._engine import run_command


def main() -> int:
    # Python's own handler would run only after the command has ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["treepack", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
