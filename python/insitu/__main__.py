"""The `insitu` command, as the package installs it."""

import os
import signal
import sys

from insitu import _core
from insitu._stand_in import SITE

_USAGE = """To run a program with insitu in the place of ONNX Runtime:
  python -m insitu SCRIPT.py | -m MODULE | -c CODE [ARGUMENT...]
  insitu exec PROGRAM [ARGUMENT...]"""


def _execute(command: list[str]) -> int:
    """Becomes the command. In it and in its children, `import onnxruntime` gives insitu."""
    if not command or command[0].startswith("-"):
        print(_USAGE, file=sys.stderr)
        return 2
    path = os.pathsep.join(filter(None, [SITE, os.environ.get("PYTHONPATH")]))
    try:
        os.execvpe(command[0], command, os.environ | {"PYTHONPATH": path})
    except OSError as error:
        print(f"insitu: error: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        return 1


def main() -> int:
    # Python's own handlers would wait for the compile to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    arguments = sys.argv[1:]
    first = arguments[0] if arguments else ""
    if first == "exec":
        return _execute(arguments[1:])
    if first in ("-m", "-c") or first.endswith(".py"):
        return _execute([sys.executable, *arguments])
    status = _core.run_command(arguments)
    if first in ("-h", "--help"):
        print(_USAGE)
    return status


if __name__ == "__main__":
    sys.exit(main())
