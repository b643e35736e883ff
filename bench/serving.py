"""Many clients against `insitu serve`, of which some leave early or send bad requests.

Each text must be the one that its request gets alone, and the server's memory must stay flat. The
exit status is 1 if not. It needs the packages of requirements/test.txt.
"""

from __future__ import annotations

import argparse
import collections
import concurrent.futures
import contextlib
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import openai

_WORDS = ["tell", "me", "about", "the", "sea", "café", "😀", "<|im_end|>", "2024", "why", "\n"]
_SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 8}, "is_big": {"type": "boolean"}},
    "required": ["name", "is_big"],
    "additionalProperties": False,
}
_FEATURES: list[dict[str, Any]] = [
    {"temperature": 0},
    {"n": 2},
    {"stop": ["e ", "ab"]},
    {"logprobs": True, "top_logprobs": 2},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": _SCHEMA}}},
    {
        "tools": [{"type": "function", "function": {"name": "find", "parameters": _SCHEMA}}],
        "tool_choice": "required",
    },
]
_FAULTS: list[dict[str, Any]] = [
    {"messages": []},
    {"temperature": -1},
    {"logit_bias": {"99999999": 1}},
    {"messages": [{"role": "user", "content": "x" * (3 << 20)}]},
    {
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "none"}}},
        "tool_choice": "none",
    },
]
# Memory is flat if the last third of the run peaks within this of the middle third.
_MOST_GROWTH = 1.03


def _request(number: int) -> dict[str, Any]:
    chance = random.Random(number)
    text = " ".join(chance.choices(_WORDS, k=chance.choice([3, 20, 120])))
    return {
        "model": "any",
        "messages": [{"role": "user", "content": text}],
        "max_tokens": chance.randint(8, 100),
        "temperature": 0.8,
        "seed": number,
    } | _FEATURES[number % len(_FEATURES)]


def _texts(client: openai.OpenAI, request: dict[str, Any], is_streamed: bool) -> dict[int, str]:
    texts: dict[int, str] = collections.defaultdict(str)
    answer = client.chat.completions.create(**request, stream=is_streamed)
    for part in answer if is_streamed else [answer]:
        for choice in part.choices:
            message = choice.delta if is_streamed else choice.message
            calls = "".join(call.function.arguments for call in message.tool_calls or ())
            texts[choice.index] += (message.content or "") + calls + (choice.finish_reason or "")
    return texts


def _act(client: openai.OpenAI, chance: random.Random, alone: list[dict[int, str]]) -> str:
    number, luck = chance.randrange(len(alone)), chance.random()
    request = _request(number)
    if luck < 0.1:
        with contextlib.suppress(openai.APIStatusError):
            client.chat.completions.create(**request | (fault := chance.choice(_FAULTS)))
            print(f"Request {number} was answered despite {fault!r:.100}")
            return "wrong"
        return "refused"
    if luck < 0.25:
        with client.chat.completions.create(**request | {"max_tokens": 999}, stream=True) as stream:
            next(stream)
        return "left"
    if (texts := _texts(client, request, luck < 0.6)) == alone[number]:
        return "equal"
    print(f"Request {number} gave {dict(texts)}, and alone {dict(alone[number])}")
    return "wrong"


def _resident_mib(process: int) -> float:
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def _soak(url: str, process: int, flags: argparse.Namespace) -> bool:
    client = openai.OpenAI(base_url=url, api_key="unused", max_retries=0)
    alone = [_texts(client, _request(number), False) for number in range(36)]
    end = time.monotonic() + flags.seconds

    def visit(seed: int) -> collections.Counter[str]:
        chance, outcomes = random.Random(seed), collections.Counter[str]()
        while time.monotonic() < end:
            outcomes[_act(client, chance, alone)] += 1
            time.sleep(chance.uniform(0, 2 * flags.pause))
        return outcomes

    with concurrent.futures.ThreadPoolExecutor(flags.clients) as threads:
        visits, memory = threads.map(visit, range(flags.clients)), []
        while time.monotonic() < end:
            memory.append(_resident_mib(process))
            time.sleep(0.25)
        outcomes = sum(visits, collections.Counter[str]())
    peaks = [max(memory[len(memory) * n // 3 : len(memory) * (n + 1) // 3]) for n in range(3)]
    print(", ".join(f"{outcomes[kind]} {kind}" for kind in ("equal", "wrong", "left", "refused")))
    print("Peak MiB in each third:", ", ".join(f"{peak:.1f}" for peak in peaks))
    return not outcomes["wrong"] and peaks[2] <= peaks[1] * _MOST_GROWTH


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the server.")
    parser.add_argument("model")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--pause", type=float, default=0, help="a client's mean rest, in seconds")
    flags, others = parser.parse_known_args()
    words = [sys.executable, "-m", "insitu", "serve", flags.model, "--port", "0", *others]
    keyless = os.environ | {"INSITU_API_KEY": ""}
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=keyless) as server:
        assert server.stderr
        try:
            while not (line := server.stderr.readline()).startswith("Serving"):
                if not line:
                    return 1
                print(line, end="", file=sys.stderr)
            is_sound = _soak(line.split()[-1], server.pid, flags)
        finally:
            server.terminate()
            print(server.stderr.read(), end="", file=sys.stderr)
    return 0 if is_sound and server.returncode == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
