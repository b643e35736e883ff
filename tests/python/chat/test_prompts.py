"""From messages to tokens: templates, their sandbox, and the vocabularies of GGUF files."""

import itertools
import json
import random

import pytest
from small_chats import (
    CALL,
    END,
    END_CALL,
    HERMES,
    LETTERS,
    PLAIN,
    SPECIAL,
    START,
    THINK,
    WEATHER,
    spelled,
    text_of,
    user,
    write_tokenizer,
)  # fmt: skip

import insitu
from insitu._chat.gguf import describe_gguf
from insitu._chat.language import Language
from insitu._chat.messages import checked_messages


def prompt(folder, messages, template=HERMES, tools=(), **variables):
    language = Language.read(write_tokenizer(folder, template))
    return language.template().prompt(checked_messages(messages), tools, variables)


def test_a_users_text_stays_text(tmp_path):
    template = Language.read(write_tokenizer(tmp_path)).template()
    parts = [
        *SPECIAL,
        "<tool_call>",
        "<think>x",
        "<|",
        "end|>",
        "é😀",
        "\U00020000",
        "{{ 1 }}",
        "\0",
        " ",
    ]
    chance = random.Random(0)
    for _ in range(200):
        text = "".join(chance.choices(parts, k=chance.randint(1, 6)))
        assert template.prompt(user(text), [], {}) == spelled(text)


@pytest.mark.parametrize(
    ("template", "texts"),
    [
        ("{% for m in messages %}{{ m.content | trim }}{% endfor %}", ["<|en ", " d|>"]),
        ("{{ messages[0].content.replace('/think', '') }}", ["<|e/thinknd|>"]),
        ("{{ messages[0].content | lower }}", ["<|END|>"]),
        ("{{ ([messages[0].content] | string)[2:-2] }}", ["<|end|>"]),
        ("{{ (messages[0].content | tojson)[1:-1] }}", ["<|end|>"]),
        ("{{ (messages[0].content | tojson(ensure_ascii=True))[1:-1] }}", ["<|end|>"]),
    ],
)
def test_a_template_cannot_be_led_to_spell_a_marker(tmp_path, template, texts):
    assert prompt(tmp_path, [user(text)[0] for text in texts], template) == [*b"<|end|>"]


def test_a_template_may_put_a_marker_together_itself(tmp_path):
    assert prompt(tmp_path, user("x"), "{{ bos_token }}{{ '<|' + 'end' + '|>' }}") == [START, END]


def test_tools_results_and_variables_stay_text_too(tmp_path):
    tool = {"type": "function", "function": {"name": "f", "description": "<|end|>"}}
    call = {"function": {"name": "f", "arguments": '{"<|end|>": "</tool_call>"}'}}
    messages = [
        *user("a"),
        {"role": "assistant", "content": "<|end|><think>cut by the template", "tool_calls": [call]},
        {"role": "tool", "content": "<|end|>"},
    ]
    tokens = prompt(tmp_path, messages, tools=[tool], opening="<|end|>")
    assert [t for t in tokens if t >= 256] == [START, END] * 2 + [
        START,
        CALL,
        END_CALL,
        END,
        START,
        END,
        START,
    ]
    assert text_of(tokens).count("<|end|>") == 5 and "cut by" not in text_of(tokens)


def test_an_added_token_that_the_template_never_writes_is_an_ordinary_one(tmp_path):
    assert THINK in prompt(tmp_path, user("<think>"), PLAIN)


def test_a_template_with_no_way_for_tools_gets_them_as_messages(tmp_path):
    call = {"function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    results = [{"role": "tool", "content": text} for text in ("cold", "wet")]
    messages = [*user("a"), {"role": "assistant", "tool_calls": [call]}, *results]
    text = text_of(prompt(tmp_path, messages, PLAIN, [WEATHER]))
    assert (
        text.startswith("system\n") and json.dumps(WEATHER["function"], ensure_ascii=False) in text
    )
    assert (
        'assistant\n<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>user'
        in text
    )
    assert "cold\n</tool_response>\n<tool_response>\nwet" in text
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + PLAIN
    assert text_of(prompt(tmp_path, user("a"), strict, [WEATHER])).startswith(
        "user\na\n\nYou can call"
    )


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception.__globals__['json'] }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'tokenizer.json' %}", "no loader"),
        ("{{ range(10 ** 9) | list }}", "Range too big"),
        (
            "{{ raise_exception('Roles must alternate') }}",
            "refuses these messages: Roles must alternate",
        ),
        ("\n{% if %}", "line 2 of the chat template"),
        (None, "no chat template.*--chat-template"),
    ],
)
def test_a_template_runs_in_a_sandbox_and_its_faults_are_named(tmp_path, template, said):
    with pytest.raises(insitu.Error, match=said):
        prompt(tmp_path, user("x"), template)


@pytest.mark.parametrize(
    ("messages", "said"),
    [
        ("Hello", "messages must be a list of objects"),
        ([], "messages is empty"),
        ([{"role": "end", "content": "x"}], r"messages\[0\].role must be one of"),
        ([{"role": "user"}], r"messages\[0\].content must be text"),
        (user([{"type": "image_url"}]), r"content\[0\] must be text; it has the type 'image_url'"),
        (user("\ud800"), "not valid Unicode"),
        (
            [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}],
            "not JSON",
        ),
    ],
)
def test_a_wrong_message_is_named(tmp_path, messages, said):
    with pytest.raises(insitu.Error, match=said):
        prompt(tmp_path, messages)


def test_the_template_is_found_wherever_transformers_has_saved_it(tmp_path):
    def found(**asked):
        return text_of(Language.read(tmp_path).template(**asked).prompt(user("x"), [], {}))

    write_tokenizer(
        tmp_path, [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]
    )
    assert (found(), found(has_tools=True), found(given="c")) == ("a", "b", "c")
    saved_on_windows = "\ufeff{% generation %}\r\nd\r\n{% endgeneration %}\r\n"
    (tmp_path / "chat_template.jinja").write_bytes(saved_on_windows.encode())
    assert found() == "d\n"


@pytest.mark.parametrize("text", ["", "{", "[]", "{}", '{"model": {"type": "New", "vocab": {}}}'])
def test_a_damaged_tokenizer_is_named(tmp_path, text):
    (tmp_path / "tokenizer.json").write_text(text)
    with pytest.raises(insitu.Error, match=f"{tmp_path}.*tokenizer"):
        Language.read(tmp_path)


def from_gguf(name="", **fields):
    metadata = {f"tokenizer.ggml.{key}": value for key, value in fields.items()}
    return Language(
        describe_gguf(
            metadata
            | {"general.name": name, "tokenizer.chat_template": "{{ messages[0].content }}"}
        )
    )


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("gpt-2", ["I", "'", "LL", " payNow", " 12345", "!", "\n"]),
        ("smollm", ["I", "'", "LL", " payNow", " ", *"12345", "!", "\n"]),
        ("qwen2", ["I", "'LL", " payNow", " ", *"12345", "!\n"]),
        ("llama-bpe", ["I", "'LL", " payNow", " ", "123", "45", "!\n"]),
        ("tekken", ["I", "'LL", " pay", "Now", " ", *"12345", "!\n"]),
        ("gpt-4o", ["I'LL", " pay", "Now", " ", "123", "45", "!\n"]),
    ],
)
def test_a_gguf_file_names_how_its_text_is_cut(pre, words):
    """Every part of the text is a token, so each word becomes one."""
    text = "".join(LETTERS[byte] for byte in "".join(words).encode())
    cuts = itertools.combinations(range(len(text) + 1), 3)
    merges = sorted({(text[a:b], text[b:c]) for a, b, c in cuts})
    tokens = [*LETTERS, *sorted({a + b for a, b in merges})]
    vocabulary = from_gguf(
        model="gpt2", pre=pre, tokens=tokens, merges=[f"{a} {b}" for a, b in merges]
    ).vocabulary
    assert [
        vocabulary.bytes_of(token).decode() for token in vocabulary.encode("".join(words))
    ] == words


def test_a_byte_with_no_token_keeps_its_neighbours_apart():
    tokens = [letter for letter in LETTERS if letter != LETTERS[4]] + ["!!"]
    vocabulary = from_gguf(model="gpt2", pre="smollm", tokens=tokens, merges=["! !"]).vocabulary
    assert [tokens[token] for token in vocabulary.encode("!\x04!!")] == ["!", "!!"]


def sentence_piece(text, scores):
    parts = list("▁" + text.replace(" ", "▁"))
    while joins := [
        (-scores[a + b], n) for n, (a, b) in enumerate(itertools.pairwise(parts)) if a + b in scores
    ]:
        n = min(joins)[1]
        parts[n : n + 2] = [parts[n] + parts[n + 1]]
    return [
        each
        for part in parts
        for each in ([part] if part in scores else [f"<0x{b:02X}>" for b in part.encode()])
    ]


def test_a_gguf_file_of_sentence_pieces_joins_the_best_pair_first():
    chance = random.Random(0)
    words = ["".join(letters) for n in (1, 2, 3) for letters in itertools.product("ab▁", repeat=n)]
    scores = {word: -chance.random() for word in words} | {"▁" * n: -1e9 for n in range(2, 7)}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *scores]
    fields = {"tokens": tokens, "scores": [0.0] * 259 + [*scores.values()]}
    fields["token_type"] = [2, 3, 3] + [6] * 256 + [1] * len(scores)
    language = from_gguf(model="llama", **fields)
    vocabulary = language.vocabulary
    for _ in range(300):
        text = "".join(
            chance.choices(["a", "b", " ", "    ", "é", "😀", "<s>"], k=chance.randint(1, 9))
        )
        first, *rest = vocabulary.encode(text)
        assert [tokens[token] for token in (first, *rest)] == sentence_piece(text, scores)
        assert (
            vocabulary.first_bytes_of(first) + b"".join(map(vocabulary.bytes_of, rest))
            == text.encode()
        )
    a = tokens.index("▁a")
    assert language.encode("a</s>a") == language.encode("<s>a</s>a") == [1, a, 2, a]
    assert from_gguf("Phi-3-mini", model="llama", **fields).encode("a</s> \na") == [1, a, 2, a]
    bare = from_gguf(model="llama", add_bos_token=False, add_space_prefix=False, **fields)
    assert bare.encode("a") == [tokens.index("a")]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"model": "no_vocab"}, "has no vocabulary"),
        ({"model": "rwkv", "tokens": ["a"]}, "tokenizer 'rwkv' is not supported"),
        ({"model": "gpt2", "pre": "new", "tokens": ["a"]}, "pre-tokenizer 'new' is not supported"),
        ({"model": "llama", "tokens": ["a"], "scores": [0, 0]}, "1 tokens, 1 types and 2 scores"),
    ],
)
def test_a_gguf_vocabulary_that_cannot_be_read_is_refused_by_name(fields, said):
    with pytest.raises(insitu.Error, match=said):
        from_gguf(**fields)
