"""`Generator.chat` and `insitu chat`."""

import json
import os
import pickle
import pty
import select
import signal
import subprocess
import sys

import jsonschema
import pytest
from decoder_files import LLAMA, write_gguf
from small_chats import (
    CALL,
    CLOCK,
    END,
    END_CALL,
    EOS,
    HERMES,
    LETTERS,
    PLAIN,
    SPECIAL,
    START,
    VOCABULARY,
    WEATHER,
    export,
    spelled,
    template_with_calls,
    text_of,
    user,
    write_tokenizer,
)  # fmt: skip
from small_decoders import greedy, oracle
from small_models import EXAMPLES

import insitu
from insitu._chat.language import Language


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return export(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="module")
def lm(folder):
    return insitu.Generator(folder)


@pytest.fixture(scope="module")
def answer(folder):
    logits = oracle(folder)
    return lambda *turns, count=12: text_of(greedy(logits, spelled(*turns), count))


def test_a_chat_gives_the_oracles_text(lm, answer):
    reply = lm.chat(user("Hello <|end|>"), 40)
    assert reply.finish_reason is None
    assert "".join(reply) == answer("Hello <|end|>", count=40)
    assert (reply.finish_reason, reply.new_tokens) == ("length", 40)
    copy = pickle.loads(pickle.dumps(lm))
    assert "".join(copy.chat(user("Hi"), max_new_tokens=12)) == answer("Hi")


def test_a_gguf_file_brings_its_own_vocabulary_and_template(tmp_path):
    config = LLAMA | {"vocab_size": 259}
    fields = {
        "model": "gpt2", "pre": "llama-bpe", "tokens": LETTERS + SPECIAL, "merges": ["x y"],
        "token_type": [1] * 256 + [3] * 3, "bos_token_id": EOS, "eos_token_id": EOS,
    }  # fmt: skip
    keys = {f"tokenizer.ggml.{key}": value for key, value in fields.items()}
    keys["tokenizer.chat_template"] = PLAIN
    lm = insitu.Generator(write_gguf(tmp_path / "m.gguf", config, keys=keys))
    tokens = list(lm.stream([EOS, *spelled("é<|end|>")], 12, stop=[EOS, END]))
    assert len(tokens) == 12 and "".join(lm.chat(user("é<|end|>"), 12)) == text_of(tokens)


def test_a_chat_ends_at_the_templates_own_end_of_turn(lm):
    assert END not in lm.stop_tokens
    reply = lm.chat(user("Hi"), 5, logit_bias={END: 100})
    assert list(reply) == [] and reply.finish_reason == "stop"


def test_a_model_with_no_tokenizer_still_takes_token_ids(tmp_path):
    (export(tmp_path) / "tokenizer.json").unlink()
    lm = insitu.Generator(tmp_path)
    assert len(list(lm.stream([1], 2))) == 2
    with pytest.raises(insitu.Error, match="lacks tokenizer.json"):
        lm.chat(user("Hi"))


def test_every_sample_follows_the_schema(lm):
    pet = {
        "name": {"type": "string", "maxLength": 4},
        "age": {"type": "integer", "minimum": 1, "maximum": 20},
    }
    schema = {
        "type": "array", "items": {"$ref": "#/$defs/pet"}, "minItems": 1, "maxItems": 2,
        "$defs": {"pet": {"type": "object", "properties": pet, "required": [*pet], "additionalProperties": False}},
    }  # fmt: skip
    texts = {"".join(lm.chat(user("Hi"), schema=schema, temperature=2, seed=n)) for n in range(20)}
    assert len(texts) == 20
    for text in texts:
        jsonschema.validate(json.loads(text), schema)
    with pytest.raises(insitu.Error, match="schema cannot be enforced.*uniqueItems"):
        lm.chat(user("Hi"), schema={"type": "array", "uniqueItems": True})


class Script:
    """A generator that writes what it is told, and fails if a constraint forbids it."""

    vocabulary_size, stop_tokens, finish_reason = VOCABULARY, (EOS,), "stop"

    def __init__(self, *parts):
        self.tokens = [
            t for part in parts for t in (part.encode() if isinstance(part, str) else [part])
        ]

    def stream(self, prompt, most, stop, allowed=None):
        def written():
            for place, token in enumerate([*self.tokens, EOS]):
                assert allowed is None or allowed(self.tokens[:place])[token], (
                    f"forbidden at {place}"
                )
                if token != EOS:
                    yield token

        self.written = written()
        return self

    def __next__(self):
        return next(self.written)

    def close(self):
        self.written.close()


def scripted(folder, *parts, template=HERMES, **asked):
    write_tokenizer(folder, template, [*SPECIAL, "[TOOL_CALLS]", "[ARGS]"])
    return Language.read(folder).chat(Script(*parts), user("Hi"), None, **asked)


@pytest.mark.parametrize(
    ("parts", "stop", "pieces"),
    [
        (["aé€😀", START, "b"], None, ["a", "é", "€", "😀", "b"]),
        (["a", 0xE2, "b", 0xF0, 0x9F], None, ["a", "\ufffdb", "\ufffd"]),
        (["abaabc"], "aabc", ["ab"]),
        (["xab"], "abc", ["x", "ab"]),
        (["a😀😁b"], ["😁", "b"], ["a", "😀"]),
    ],
)
def test_pieces_are_whole_characters_and_hold_nothing_of_a_stop_string(
    tmp_path, parts, stop, pieces
):
    assert list(scripted(tmp_path, *parts, stop=stop)) == pieces


OSLO, CALLS, ARGS = '{"city": "Oslo", "metric": true}', 262, 263
FIRST, SECOND = f'{{"name": "weather", "arguments": {OSLO}}}', '{"name": "clock", "arguments": {}}'
TAGGED = ["So <", CALL, f"\n{FIRST}\n", END_CALL, "\n", CALL, f"\n{SECOND}\n", END_CALL]
UNTAGGED = template_with_calls("{'name': f.name, 'parameters': f.arguments} | tojson")


@pytest.mark.parametrize(
    ("template", "parts"),
    [
        (HERMES, TAGGED),
        (PLAIN, TAGGED),
        (
            template_with_calls("f | tojson", "[TOOL_CALLS][", "]"),
            ["So <", CALLS, f"[{FIRST}, {SECOND}]"],
        ),
        (
            template_with_calls("'[TOOL_CALLS]' + f.name + '[ARGS]' + f.arguments | tojson"),
            ["So <", CALLS, "weather", ARGS, OSLO, CALLS, "clock", ARGS, "{}"],
        ),
    ],
)
def test_calls_are_read_in_the_syntax_of_the_template(tmp_path, template, parts):
    reply = scripted(tmp_path, *parts, template=template, tools=[WEATHER, CLOCK])
    assert "".join(reply) == "So <" and reply.finish_reason == "tool_calls"
    assert [call["function"] for call in reply.tool_calls] == [
        {"name": "weather", "arguments": OSLO}, {"name": "clock", "arguments": "{}"},
    ]  # fmt: skip


def test_a_call_with_no_tag_counts_only_as_the_whole_answer(tmp_path):
    call = f'{{"name": "weather", "parameters": {OSLO}}}'
    reply = scripted(tmp_path, call, template=UNTAGGED, tools=[WEATHER])
    assert list(reply) == [] and reply.tool_calls[0]["function"]["arguments"] == OSLO
    for text in (f"Write {call}", '{"named": 1}', '{"na', "{" + call):
        reply = scripted(tmp_path, text, template=UNTAGGED, tools=[WEATHER])
        assert "".join(reply) == text and reply.finish_reason == "stop" and not reply.tool_calls


def test_an_answer_in_json_that_spells_the_tag_is_no_call(tmp_path):
    reply = scripted(tmp_path, '"<tool_call>"', tools=[WEATHER], schema={"type": "string"})
    assert "".join(reply) == '"<tool_call>"' and not reply.tool_calls


@pytest.mark.parametrize(
    "wrong",
    [
        '"whether"',
        '"clock", "arguments": {"a": 1}',
        '"weather", "arguments": {"city": "Rome"',
        '"weather", "arguments": {}',
    ],
)
def test_a_call_that_has_begun_must_fit_a_tool(tmp_path, wrong):
    with pytest.raises(AssertionError, match="forbidden"):
        list(scripted(tmp_path, CALL, f'\n{{"name": {wrong}}}\n', END_CALL, tools=[WEATHER]))


def run(*arguments, typed="", status=0):
    words = [sys.executable, *map(str, arguments)]
    done = subprocess.run(words, input=typed, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == status, done.stderr
    return done


def test_the_command_answers_each_line_after_the_earlier_ones(folder, answer):
    typed = "Hi\n\nTwo\\\nlines\n/clear\nAgain\n/exit\nUnread\n"
    done = run("-m", "insitu", "chat", folder, "--max-new-tokens", 12, typed=typed)
    first = answer("Hi")
    assert done.stdout.split("\n") == [
        first,
        answer("Hi", first, "Two\nlines"),
        answer("Again"),
        "",
    ]


def test_the_command_forgets_the_oldest_turns_when_it_must(folder, answer):
    flags = ["--max-new-tokens", 12, "--max-length", 48]
    done = run("-m", "insitu", "chat", folder, *flags, typed=f"Hi\nAgain\n{'x' * 48}\n", status=1)
    assert done.stdout.split("\n") == [answer("Hi"), answer("Again"), ""]
    assert "forgets 1 of its turns" in done.stderr and "leaves no room" in done.stderr


def test_on_a_terminal_an_interrupt_ends_only_the_answer(folder):
    ours, theirs = pty.openpty()

    def wait_for(text):
        seen = b""
        while text not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)

    words = [sys.executable, "-m", "insitu", "chat", folder]
    with subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs) as chat:
        try:
            wait_for(b"> ")
            os.write(ours, b"HI\n")
            wait_for("\ufffd".encode())
            chat.send_signal(signal.SIGINT)
            wait_for(b"> ")
            os.write(ours, b"\x04")
            assert chat.wait(60) == 0
        finally:
            chat.kill()
            os.close(ours)
            os.close(theirs)


def test_the_example_answers_each_turn_after_the_earlier_ones(folder, answer):
    first, second, _ = run(EXAMPLES / "chat.py", folder, typed="Hi\nAgain\n").stdout.split("> ")[1:]
    assert first.startswith(answer("Hi")[:8])
    assert second.startswith(answer("Hi", first[:-1], "Again")[:8])


@pytest.mark.parametrize("name", ["chat", "serve"])
def test_a_command_without_the_extra_says_how_to_get_it(command, folder, name):
    assert "pip install '.[serve]'" in command(name, folder, status=2).stderr
    assert f"  {name} " in command("--help").stdout
    code = "import sys; sys.modules['tokenizers'] = None; from insitu.__main__ import main; exit(main())"
    assert "pip install '.[serve]'" in run("-c", code, name, folder, status=1).stderr
