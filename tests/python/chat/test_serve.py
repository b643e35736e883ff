"""`insitu serve`, as OpenAI's own client sees it on loopback."""

import concurrent.futures
import http.client
import json
import socket
import subprocess
import sys
import time
import urllib.request

import jsonschema
import numpy as np
import openai
import pydantic
import pytest
from prometheus_client.parser import text_string_to_metric_families
from small_chats import (
    CALL,
    CLOCK,
    END,
    POSITIONS,
    START,
    VOCABULARY,
    WEATHER,
    export,
    server,
    spelled,
    text_of,
    user,
)  # fmt: skip
from small_decoders import greedy, oracle
from starlette.datastructures import Headers

from insitu._serve.access import Access
from insitu._serve.refusals import Refusal

# The client calls /v1/completions deprecated.
pytestmark = [pytest.mark.uninstrumented, pytest.mark.filterwarnings("ignore:deprecated")]
CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
ENDLESS = {"model": "m", "messages": user("Hi"), "logit_bias": {str(ord("a")): 100}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return export(tmp_path_factory.mktemp("served") / "small")


@pytest.fixture(scope="module")
def logits(folder):
    return oracle(folder)


@pytest.fixture(scope="module")
def url(folder):
    with server(folder) as (_, address):
        yield address


def client_of(url, key="unused"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=60)


@pytest.fixture(scope="module")
def client(url):
    with client_of(url) as opened:
        yield opened


def chat(client, text="Hi", **asked):
    """The whole answer, which the client's own sum of the stream must equal."""
    asked = {"model": "small", "messages": user(text), "max_tokens": 30} | asked
    whole = client.chat.completions.create(**asked)
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in client.chat.completions.create(
        **asked, stream=True, stream_options={"include_usage": True}
    ):
        state.handle_chunk(type(chunk).model_validate(chunk.to_dict()))
    type(whole).model_validate(whole.to_dict())

    def gist(answer):
        return answer.usage.prompt_tokens, answer.usage.completion_tokens, [
            (
                each.finish_reason, each.message.content or "", each.logprobs and each.logprobs.content,
                [(call.function.name, call.function.arguments) for call in each.message.tool_calls or ()],
            )
            for each in sorted(answer.choices, key=lambda each: each.index)
        ]  # fmt: skip

    assert gist(state.current_completion_snapshot) == gist(whole)
    return whole


def send(url, path, body=None, **headers):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
    text = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, text, headers)
    return connection


def refusal(url, path, body=None, **headers):
    connection = send(url, path, body, **headers)
    response = connection.getresponse()
    error = json.load(response)["error"]
    connection.close()
    assert error.keys() == {"message", "type", "param", "code"}
    return f"{response.status} {error['code']}: {error['message']}"


def metric(url, name, key="", **labels):
    request = urllib.request.Request(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"})
    with urllib.request.urlopen(request) as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    return sum(
        s.value for f in families for s in f.samples if s.name == name and s.labels == labels
    )


def wait_until(is_so):
    deadline = time.monotonic() + 30
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_model_is_listed_without_its_folder(client, url):
    assert [model.id for model in client.models.list()] == ["small"]
    assert client.models.retrieve("small").max_model_len == POSITIONS
    assert json.load(urllib.request.urlopen(f"{url}/health")) == {"status": "ok"}


def test_a_chat_has_the_oracles_text_and_its_usage(client, url, logits):
    before = metric(url, "insitu_new_tokens_total")
    answer = chat(client, [{"type": "text", "text": "Hi <|end|>"}], user="anyone", temperature=None)
    prompt = spelled("Hi <|end|>")
    assert answer.choices[0].message.content == text_of(greedy(logits, prompt, 30))
    assert answer.choices[0].finish_reason == "length"
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens) == (
        len(prompt),
        len(prompt) + 30,
    )
    assert metric(url, "insitu_new_tokens_total") == before + 60
    assert chat(client, max_completion_tokens=2).usage.completion_tokens == 2
    assert chat(client, logit_bias={str(END): 100}).choices[0].finish_reason == "stop"


def test_a_completion_takes_text_or_tokens_one_or_many(client, logits):
    prompts = [[START, *b"one"], [*b"two"]]
    texts = [text_of(greedy(logits, prompt, 16)) for prompt in prompts]
    for given in (["<|start|>one", "two"], prompts):
        answer = client.completions.create(model="small", prompt=given, n=2)
        assert [choice.text for choice in answer.choices] == [texts[0]] * 2 + [texts[1]] * 2
        assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (7, 64)
    for given in ("two", prompts[1]):
        chunks = list(
            client.completions.create(model="small", prompt=given, echo=True, stream=True)
        )
        assert "".join(chunk.choices[0].text for chunk in chunks) == "two" + texts[1]
        assert chunks[-1].choices[0].finish_reason == "length"


def test_a_stop_string_ends_the_text_before_it(client):
    text = chat(client).choices[0].message.content
    choice = chat(client, stop=["absent", text[9:12]]).choices[0]
    assert (choice.message.content, choice.finish_reason) == (
        text[: text.index(text[9:12])],
        "stop",
    )


def test_a_seed_repeats_its_samples_and_choices_differ(client):
    def texts(**asked):
        return [choice.message.content for choice in chat(client, temperature=1, **asked).choices]

    assert len({*texts(seed=1, n=3), *texts(seed=2), *texts(seed=-7)}) == 5
    assert (
        texts(seed=1, top_p=0)
        == texts(extra_body={"top_k": 1})
        == [chat(client).choices[0].message.content]
    )


def test_penalties_change_the_text(client):
    texts = [
        chat(client, **{name: 2}).choices[0].message.content
        for name in ("presence_penalty", "frequency_penalty")
    ]
    assert chat(client).choices[0].message.content not in texts


def test_log_probabilities_are_the_oracles(client, logits):
    content = chat(client, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert len(content) == 30
    tokens = spelled("Hi")
    for each in content:
        scores = logits(tokens)
        scores -= np.logaddexp.reduce(scores)
        best = np.argsort(-scores)[:3]
        assert [top.bytes for top in each.top_logprobs] == best[:, None].tolist()
        assert [each.logprob, *(top.logprob for top in each.top_logprobs)] == pytest.approx(
            scores[[best[0], *best]], abs=1e-3
        )
        tokens += each.bytes
    old = client.completions.create(model="small", prompt=spelled("Hi"), logprobs=0, max_tokens=30)
    assert old.choices[0].logprobs.token_logprobs == [each.logprob for each in content]
    assert old.choices[0].logprobs.text_offset[0] == 0


def test_an_answer_follows_its_schema(client):
    class Pet(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=5)
        legs: int = pydantic.Field(ge=2, le=8)

    answer = client.chat.completions.parse(model="small", messages=user("Hi"), response_format=Pet)
    assert isinstance(answer.choices[0].message.parsed, Pet)
    closing = {str(ord("}")): 100}
    answer = chat(client, response_format={"type": "json_object"}, logit_bias=closing)
    assert json.loads(answer.choices[0].message.content) == {}


def test_a_tool_is_called_and_its_result_is_read(client):
    asked = {"tools": [WEATHER, CLOCK], "max_tokens": 200, "parallel_tool_calls": False}
    choice = chat(
        client, **asked, tool_choice={"type": "function", "function": {"name": "weather"}}
    ).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.name) == (
        "tool_calls",
        None,
        "weather",
    )
    jsonschema.validate(json.loads(call.function.arguments), WEATHER["function"]["parameters"])
    eager = {"logit_bias": {str(CALL): 100}}
    for each in ({"tool_choice": "required"}, eager):
        assert chat(client, **asked, **each).choices[0].finish_reason == "tool_calls"
    assert not chat(client, **asked, **eager, tool_choice="none").choices[0].message.tool_calls

    def text_after(result):
        messages = [
            *user("Hi"),
            choice.message,
            {"role": "tool", "tool_call_id": call.id, "content": result},
        ]
        return chat(client, messages=messages, tools=[WEATHER]).usage.prompt_tokens

    assert text_after("cold and wet") == text_after("cold") + len(" and wet")


@pytest.mark.parametrize(
    ("path", "body", "said"),
    [
        (CHAT, "{", "400 invalid_json"),
        (CHAT, b"\xff", "400 invalid_json"),
        (CHAT, "[" * 100_000, "400 invalid_json"),
        (CHAT, "[]", "400 invalid_json"),
        (CHAT, '{"temperature": NaN}', "400 invalid_json"),
        (CHAT, {"messages": user("\ud800")}, "400 invalid_json"),
        (CHAT, {"messages": None}, "400 invalid_value: messages: Field required"),
        (CHAT, {"messages": [3]}, "400 invalid_value: messages must be a list of objects"),
        (CHAT, {"messages": user([{"type": "image_url"}])}, "400 unsupported"),
        (CHAT, {"messages": user("x" * POSITIONS)}, "400 context_length_exceeded"),
        (CHAT, {"messages": user("x" * (2 << 20))}, "413 body_too_large"),
        (CHAT, {"temperature": "hot"}, "400 invalid_value: temperature"),
        (CHAT, {"max_tokens": -1}, "400 invalid_value: max_tokens"),
        (CHAT, {"n": 1000}, "400 invalid_value: n"),
        (CHAT, {"stop": [""]}, "400 invalid_value: stop"),
        (CHAT, {"audio": {}}, "400 unsupported_parameter: audio"),
        (CHAT, {"top_logprobs": 2}, "400 invalid_value: top_logprobs needs logprobs"),
        (CHAT, {"logit_bias": {str(VOCABULARY): 1}, "stream": True}, "400 invalid_value"),
        (CHAT, {"tool_choice": "required"}, "400 invalid_value: tool_choice"),
        (
            CHAT,
            {"tools": [{"type": "function", "function": {"name": '"'}}]},
            "400 invalid_value: tools[0]",
        ),
        (
            CHAT,
            {"chat_template_kwargs": {"bos_token": ""}},
            "400 invalid_value: the template's variable",
        ),
        (
            CHAT,
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "x"}}}},
            "400 unsupported",
        ),
        (
            CHAT,
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"schema": {"$ref": "#/absent"}},
                }
            },
            "400 unsupported",
        ),
        (TEXT, {"prompt": [VOCABULARY]}, "400 invalid_value: token 264"),
        (TEXT, {"prompt": ""}, "400 invalid_value: the prompt is empty"),
        (TEXT, {"prompt": ["a"] * 17}, "400 invalid_value: a request may ask for at most 16"),
        (TEXT, {"prompt": "a", "echo": True, "logprobs": 1}, "400 unsupported_parameter"),
        (CHAT, None, "405 unknown_url"),
        ("/v1/embeddings", "{}", "404 unknown_url"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_in_openais_form(url, path, body, said):
    if path == CHAT and isinstance(body, dict):
        body = {"messages": user("Hi")} | body
    assert refusal(url, path, body).startswith(said)


def test_a_body_of_no_stated_length_has_the_same_limit(url):
    assert refusal(url, CHAT, iter([b" " * (1 << 20)] * 3)).startswith("413 body_too_large")


def test_on_loopback_only_its_own_names_are_answered(url):
    for host in ("other.invalid", "localhost.other.invalid", "127.0.0.1.other.invalid:80", "[", ""):
        assert refusal(url, "/v1/models", Host=host).startswith("403 host_not_allowed")
    for origin in ("https://other.invalid", "null"):
        assert refusal(url, CHAT, ENDLESS, Origin=origin).startswith("403 origin_not_allowed")
    for host in ("localhost:8000", "LOCALHOST", "[::1]:8000"):
        assert send(url, "/v1/models", Host=host).getresponse().status == 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_another_address_needs_a_key(host):
    words = [sys.executable, "-m", "insitu", "serve", "absent", "--host", host, "--port", "0"]
    done = subprocess.run(
        ["env", "INSITU_API_KEY=", *words], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1 and "needs an API key" in done.stderr
    Access(host, "key").check(
        CHAT, Headers({"host": "other.invalid", "authorization": "Bearer key"})
    )
    with pytest.raises(Refusal):
        Access(host, "key").check(CHAT, Headers({"host": "localhost"}))


def test_a_busy_port_is_an_error_before_the_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = [
            sys.executable,
            "-m",
            "insitu",
            "serve",
            "absent",
            "--port",
            str(taken.getsockname()[1]),
        ]
        done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "Address already in use" in done.stderr


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_client_that_leaves_stops_its_text(url, is_streamed):
    before = metric(url, "insitu_texts_total", reason="abandoned")
    connection = send(url, CHAT, ENDLESS | {"stream": is_streamed, "n": 2})
    wait_until(lambda: metric(url, "insitu_texts_running") == 2)
    connection.close()
    wait_until(lambda: metric(url, "insitu_texts_total", reason="abandoned") == before + 2)
    assert metric(url, "insitu_texts_running") == 0


def test_clients_at_once_get_the_texts_that_they_would_alone(client):
    def text(n):
        asked = {"messages": user("Hi " * n * 5), "max_tokens": 20 + n, "temperature": 1, "seed": n}
        return client.chat.completions.create(model="small", **asked).choices[0].message.content

    with concurrent.futures.ThreadPoolExecutor(24) as threads:
        assert list(threads.map(text, range(24))) == [text(n) for n in range(24)]


def test_a_key_a_name_a_full_queue_and_sigterm(folder):
    flags = ["--max-texts", 1, "--max-queue", 1, "--name", "m"]
    with server(folder, *flags, INSITU_API_KEY="secret") as (process, url):
        client, allowed = client_of(url, "secret"), {"Authorization": "Bearer secret"}
        with pytest.raises(openai.AuthenticationError):
            client_of(url, "secre").models.list()
        assert refusal(url, "/metrics").startswith("401 invalid_api_key")
        assert send(url, "/health").getresponse().status == 200
        with pytest.raises(openai.NotFoundError):
            client.completions.create(model="small", prompt="a")

        running = send(url, CHAT, ENDLESS, **allowed)
        wait_until(lambda: metric(url, "insitu_texts_running", "secret") == 1)
        assert refusal(url, TEXT, {"prompt": [VOCABULARY]}, **allowed).startswith("400")
        waiting = send(url, CHAT, ENDLESS | {"max_tokens": 500}, **allowed)
        wait_until(lambda: metric(url, "insitu_texts_waiting", "secret") == 1)
        with pytest.raises(openai.RateLimitError):
            client.completions.create(model="m", prompt="a")

        def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) != 0

        process.terminate()
        wait_until(is_closed)
        running.close()
        assert json.load(waiting.getresponse())["choices"][0]["message"]["content"] == "a" * 500
        assert process.wait(30) == 0
