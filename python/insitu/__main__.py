"""The `insitu` command, as the package installs it."""

import signal
import sys

from insitu import _core


def main() -> int:
    # Python's own handlers would wait for the compile to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
