"""The command: its flags, its socket, and its end."""

from __future__ import annotations

import argparse
import functools
import os
import signal
import socket
import sys

import uvicorn

from insitu._chat import flags as shared
from insitu._errors import Error
from insitu._serve.access import KEY_VARIABLE, Access
from insitu._serve.app import new_app
from insitu._serve.exchange import Limits, Service


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = shared.new_parser("serve", "Serve a language model through OpenAI's HTTP interface.")
    add, limits = parser.add_argument, Limits()
    add("--host", default="127.0.0.1", help="default: %(default)s; any but loopback needs a key")
    add("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes a free one")
    add("--api-key", metavar="KEY", help=f"default: ${KEY_VARIABLE}, which `ps` does not show")
    add("--name", help="the model's name, which requests must then give")
    add("-v", "--verbose", action="store_true", help="log each request, without its text")
    limit = functools.partial(parser.add_argument_group("limits").add_argument, metavar="N")
    count, usual = shared.positive, "(default: %(default)s)"
    limit("--max-texts", type=count, default=limits.texts, help=f"texts written at once {usual}")
    limit("--max-queue", type=int, default=limits.queue, help=f"requests that may wait {usual}")
    limit("--max-body", type=count, default=limits.body_bytes, help=f"bytes of a request {usual}")
    flags = parser.parse_args(arguments)
    if not 0 <= flags.port < 2**16:
        parser.error(f"--port takes a number from 0 to 65535, not {flags.port}")
    if flags.max_queue < 0:
        parser.error("--max-queue cannot be negative")
    return flags


def _bind(host: str, port: int, key: str | None) -> tuple[socket.socket, Access]:
    """Takes the port before the model loads, so that a busy one is an error at once."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda each: each[0])
        access = Access(str(address[0]), key)
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot listen on port {port} of {host!r}: {error}") from error
    return listener, access


def main(arguments: list[str]) -> int:
    flags = _parse(arguments)
    template = shared.template_of(flags)
    listener, access = _bind(flags.host, flags.port, flags.api_key or os.environ.get(KEY_VARIABLE))
    generator = shared.generator_of(flags)
    # A client has no business with the folders of this machine.
    own_name = (
        os.path.basename(os.path.abspath(flags.model))
        if os.path.exists(flags.model)
        else flags.model
    )
    limits = Limits(flags.max_texts, flags.max_queue, flags.max_body)
    service = Service(generator, flags.name or own_name, bool(flags.name), template, limits)
    if template:
        service.language.template(template)
    # What compiles at its first use does so now, and not while a client waits.
    generator.generate([[0]], 2)

    config = uvicorn.Config(
        new_app(service, access),
        interface="asgi3",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        # Longer than clients and load balancers keep an idle connection, so that none sends a
        # request just as the server closes it.
        timeout_keep_alive=75,
        log_level="info" if flags.verbose else "warning",
    )
    server = uvicorn.Server(config)
    # uvicorn finishes the requests in hand, and then passes the signal on to these.
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: setattr(server, "should_exit", True))
    try:
        listener.listen()
    except OSError as error:
        raise Error(f"cannot listen on port {flags.port}: {error}") from error
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(f"Serving {service.name} at {url}/v1", file=sys.stderr, flush=True)
    server.run([listener])
    return 0
