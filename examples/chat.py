"""A chat that prints as it goes, until Ctrl-D. It needs the extra insitu[serve].

usage: chat.py [MODEL]
"""

import contextlib
import sys

import insitu

lm = insitu.Generator(sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M-Instruct")
messages = []
with contextlib.suppress(EOFError):
    while True:
        messages.append({"role": "user", "content": input("> ")})
        answer = ""
        for text in lm.chat(messages, max_new_tokens=256):
            print(text, end="", flush=True)
            answer += text
        print()
        messages.append({"role": "assistant", "content": answer})
