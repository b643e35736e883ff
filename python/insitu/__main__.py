"""The `insitu` command, as the package installs it."""

import importlib
import os
import shlex
import signal
import sys

from insitu import _core
from insitu._chat import needing_extra
from insitu._errors import Error, InternalError
from insitu._ort.launch import VARIABLE
from insitu._stand_in import SITE

_USAGE = """To run a program with insitu in the place of ONNX Runtime:
  python -m insitu SCRIPT.py | -m MODULE | -c CODE [ARGUMENT...]
  insitu exec PROGRAM [ARGUMENT...]
The flags of a compile, such as --precision bfloat16, may stand before the script or the program."""

_TEXT_COMMANDS = {"chat": "insitu._chat.terminal", "serve": "insitu._serve.command"}


def _run_text_command(name: str, arguments: list[str]) -> int:
    try:
        with needing_extra(f"`insitu {name}`"):
            command = importlib.import_module(_TEXT_COMMANDS[name])
        return int(command.main(arguments))
    except Error as error:
        print(f"insitu: error: {error}", file=sys.stderr)
        return 70 if isinstance(error, InternalError) else 1


def _execute(words: list[str], interpreter: list[str]) -> int:
    """Becomes the command. In it and in its children, `import onnxruntime` gives insitu."""
    if words[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    try:
        keywords, count = _core.parse_launch(words)
    except Error as error:
        print(f"insitu: error: {error}\n{_USAGE}", file=sys.stderr)
        return 2
    flags, command = words[:count], interpreter + words[count:]
    if count == len(words) or command[0].startswith("-"):
        print(_USAGE, file=sys.stderr)
        return 2
    if keywords["cache"]:
        flags.append(f"--cache={os.path.abspath(keywords['cache'])}")
    settings = {
        "PYTHONPATH": os.pathsep.join(filter(None, [SITE, os.environ.get("PYTHONPATH")])),
        VARIABLE: f"{os.environ.get(VARIABLE, '')} {shlex.join(flags)}".strip(),
    }
    try:
        os.execvpe(command[0], command, os.environ | settings)
    except OSError as error:
        print(f"insitu: error: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        return 1


def main() -> int:
    # Python's own handlers would wait for the compile to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    arguments = sys.argv[1:]
    first = arguments[0] if arguments else ""
    if first in _TEXT_COMMANDS:
        return _run_text_command(first, arguments[1:])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if first == "exec":
        return _execute(arguments[1:], [])
    is_flag = first.startswith("-") and first not in ("-h", "--help", "--version")
    if is_flag or first.endswith(".py"):
        return _execute(arguments, [sys.executable])
    status = _core.run_command(arguments)
    if first in ("-h", "--help"):
        print(_USAGE)
    return status


if __name__ == "__main__":
    sys.exit(main())
