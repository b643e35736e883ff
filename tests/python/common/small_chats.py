"""A small model with a byte-level tokenizer and a chat template, and a server of it."""

import contextlib
import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import small_decoders
from onnx import numpy_helper

POSITIONS = 60_000
_PRINTED = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTED]
# The first 256 tokens are the bytes, so a test can spell a prompt without the tokenizer.
LETTERS = [chr(byte if byte in _PRINTED else 256 + _OTHERS.index(byte)) for byte in range(256)]
SPECIAL, UNFLAGGED = ["<|start|>", "<|end|>", "<|eos|>"], ["<tool_call>", "</tool_call>", "<think>"]
START, END, EOS, CALL, END_CALL, THINK = range(256, 262)
VOCABULARY = 264  # As in real models, the last rows have no token.

PLAIN = """{% for m in messages %}{{ '<|start|>' + m.role + '\\n' + m.content + '<|end|>' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}"""


def template_with_calls(call, before="", after=""):
    """`call` is a Jinja expression of the function `f`."""
    return (
        """{% if tools %}<|start|>tools {{ tools | tojson }}<|end|>{% endif %}
{%- for m in messages %}{{ '<|start|>' + m.role + '\\n' + m.content.split('<think>')[0] }}
{%- if m.tool_calls %}BEFORE{% for f in m.tool_calls | map(attribute='function') %}{{ CALL }}{% endfor %}AFTER{% endif %}<|end|>
{%- endfor %}{{ '<|start|>assistant\\n' }}{{ opening }}""".replace("CALL", call)
        .replace("BEFORE", before)
        .replace("AFTER", after)
    )


HERMES = template_with_calls("'<tool_call>\\n' + f | tojson + '\\n</tool_call>'")
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Now.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"enum": ["Oslo", "São Paulo"]}, "metric": {"type": "boolean"}},
            "required": ["city", "metric"],
        },
    },
}
CLOCK = {"type": "function", "function": {"name": "clock"}}


def user(text):
    return [{"role": "user", "content": text}]


def spelled(*turns):
    """The tokens of a prompt whose turns are these, from the user and the assistant by turns."""
    tokens = []
    for place, text in enumerate(turns):
        tokens += [START, *f"{('user', 'assistant')[place % 2]}\n{text}".encode(), END]
    return [*tokens, START, *b"assistant\n"]


def text_of(tokens):
    words = {CALL + n: word.encode() for n, word in enumerate(UNFLAGGED)}
    return b"".join(bytes([t]) if t < 256 else words.get(t, b"") for t in tokens).decode(
        errors="replace"
    )


def write_tokenizer(folder, template=HERMES, special=SPECIAL):
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    as_bytes = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": True,
    }
    words = SPECIAL + UNFLAGGED + special[len(SPECIAL) :]
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": 256 + n, "content": word, "special": word in special} | flags
            for n, word in enumerate(words)
        ],
        "pre_tokenizer": as_bytes,
        "decoder": as_bytes,
        "model": {"type": "BPE", "vocab": {x: n for n, x in enumerate(LETTERS)}, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {
        "chat_template": template,
        "bos_token": "<|start|>",
        "eos_token": {"content": "<|eos|>"},
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def export(folder, **tokenizer):
    """Left to itself, the model writes letters, of one to three bytes, and never stops."""
    random = np.random.default_rng(1)
    arrays = small_decoders.constants()
    table = random.standard_normal((VOCABULARY, small_decoders.WIDTH), np.float32)
    head = random.standard_normal((small_decoders.WIDTH, VOCABULARY), np.float32) / 4
    written = {*b"abcdefghijklmnopqrstuvwxyz \xc3\xa9\xe2\x82"}
    head[:, [n for n in range(VOCABULARY) if n not in written]] = 0
    angles = np.arange(POSITIONS)[:, None] * 0.5 ** np.arange(8)
    arrays |= {"table": table, "head": head}
    arrays |= {"cosines": np.float32(np.cos(angles)), "sines": np.float32(np.sin(angles))}
    text = small_decoders.GENAI.replace(str(small_decoders.VOCABULARY), str(VOCABULARY))
    model = onnx.parser.parse_model(small_decoders.HEADER + text)
    model.graph.initializer.extend(
        numpy_helper.from_array(x, name) for name, x in arrays.items() if name in text
    )
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    described = {
        "context_length": POSITIONS,
        "decoder": {"filename": "model.onnx"},
        "eos_token_id": EOS,
    }
    (folder / "genai_config.json").write_text(json.dumps({"model": described}))
    return write_tokenizer(folder, **tokenizer)


@contextlib.contextmanager
def server(model, *flags, **environment):
    """Gives the process and its address. The server must end cleanly, having logged nothing."""
    words = [sys.executable, "-m", "insitu", "serve", str(model), "--port", "0", *map(str, flags)]
    inherited = {name: value for name, value in os.environ.items() if name != "INSITU_API_KEY"}
    with subprocess.Popen(
        words, stderr=subprocess.PIPE, text=True, env=inherited | environment
    ) as process:
        try:
            line = process.stderr.readline()
            found = re.fullmatch(r"Serving .* at (http://127\.0\.0\.1:\d+)/v1\n", line)
            assert found, line + process.stderr.read()
            yield process, found[1]
            process.terminate()
            assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
        finally:
            process.kill()
