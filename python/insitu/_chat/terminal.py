"""`insitu chat`: a chat on the terminal, or one answer for each line of the standard input."""

from __future__ import annotations

import argparse
import contextlib
import re
import signal
import sys
import time

from insitu._chat import flags as shared
from insitu._chat.reply import Prompt, Reply
from insitu._errors import Error
from insitu._generation import Generator

_HELP = """Ctrl-C ends an answer, and Ctrl-D or /exit the chat. /clear starts anew.
End a line with \\ to go on in the next."""
# A terminal would take these from a model as commands.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _read_turn(is_typed: bool) -> str:
    lines = [input("> " if is_typed else "")]
    while lines[-1].endswith("\\"):
        lines[-1:] = [lines[-1][:-1], input(". " if is_typed else "")]
    return "\n".join(lines)


class _Chat:
    def __init__(self, generator: Generator, flags: argparse.Namespace, template: str | None):
        self._generator = generator
        self._flags = flags
        self._template = template
        self._system = [{"role": "system", "content": flags.system}] if flags.system else []
        self.turns: list[dict[str, str]] = []

    def _prompt(self, turns: list[dict[str, str]]) -> tuple[Prompt, list[dict[str, str]]]:
        """Leaves out the oldest turns until there is room for an answer."""
        generator = self._generator
        room = min(self._flags.max_new_tokens or 512, generator.max_length // 4)
        while True:
            prompt = generator._language.loaded.chat_prompt(
                generator, self._system + turns, chat_template=self._template
            )
            if len(turns) == 1 or len(prompt.tokens) + room <= generator.max_length:
                return prompt, turns
            turns = turns[2:]

    def answer(self, text: str) -> None:
        prompt, turns = self._prompt([*self.turns, {"role": "user", "content": text}])
        started, pieces = time.perf_counter(), []
        reply = Reply(prompt, self._flags.max_new_tokens)
        if forgotten := (len(self.turns) + 1 - len(turns)) // 2:
            _note(f"[The chat is too long, so the model forgets {forgotten} of its turns.]")
        try:
            for piece in reply:
                pieces.append(piece)
                print(
                    _CONTROLS.sub("", piece) if sys.stdout.isatty() else piece, end="", flush=True
                )
        finally:
            reply.close()
            print(flush=True)
            self.turns = [*turns, {"role": "assistant", "content": "".join(pieces)}]
        if reply.finish_reason == "length":
            _note("[The answer has reached its limit of tokens.]")
        if self._flags.verbose:
            seconds = time.perf_counter() - started
            _note(
                f"[{reply.prompt_tokens} tokens read, {reply.new_tokens} written, {seconds:.2f} s]"
            )


def main(arguments: list[str]) -> int:
    parser = shared.new_parser("chat", f"Chat with a language model. {_HELP}")
    parser.add_argument("--system", metavar="TEXT", help="the system message")
    parser.add_argument("--max-new-tokens", type=shared.positive, metavar="N", help="of an answer")
    parser.add_argument("-v", "--verbose", action="store_true", help="count and time each answer")
    flags = parser.parse_args(arguments)
    is_typed = sys.stdin.isatty()
    template = shared.template_of(flags)
    if is_typed:
        _note(f"Loading {flags.model}")
    generator = shared.generator_of(flags)
    generator._language.loaded.template(template)
    chat = _Chat(generator, flags, template)
    if is_typed:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  It gives `input` editing and a history.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _note(_HELP)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    while True:
        try:
            text = _read_turn(is_typed)
        except KeyboardInterrupt:
            print()
            continue
        except EOFError:
            print(end="\n" if is_typed else "")
            return 0
        except UnicodeDecodeError as error:
            raise Error(f"the input is not text: {error}") from None
        if text.strip() == "/exit":
            return 0
        if text.strip() == "/clear":
            chat.turns = []
        elif text.strip():
            try:
                with contextlib.suppress(KeyboardInterrupt):
                    chat.answer(text)
            except Error as error:
                if not is_typed:
                    raise
                _note(f"insitu: error: {error}")
