"""A chat with SmolLM2 that prints as it goes. Ctrl-C ends an answer, and Ctrl-D the chat.

usage: chat.py FOLDER

docs/generation.md says how to export the folder.
"""

import sys
from pathlib import Path

from tokenizers import Tokenizer

import insitu

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
MOST_NEW_TOKENS = 256


def turn(role: str, text: str) -> str:
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def main(folder: Path) -> None:
    lm = insitu.Generator(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    history = turn("system", SYSTEM)
    while True:
        try:
            asked = history + turn("user", input("> "))
        except (EOFError, KeyboardInterrupt):
            return
        # The generator has kept the turns so far, so it reads little more than the last.
        prompt = tokenizer.encode(asked + "<|im_start|>assistant\n").ids
        decoder, answer = tokenizer.decode_stream(), ""
        try:
            for token in lm.stream(prompt, max_new_tokens=MOST_NEW_TOKENS):
                piece = decoder.step(token) or ""
                print(piece, end="", flush=True)
                answer += piece
        except KeyboardInterrupt:
            pass
        print()
        history = asked + turn("assistant", answer)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(Path(sys.argv[1]))
    except insitu.Error as error:
        sys.exit(str(error))
