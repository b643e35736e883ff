"""Who may ask: the host names of loopback, and the API key."""

from __future__ import annotations

import dataclasses
import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from insitu._errors import Error
from insitu._serve.refusals import Refusal

KEY_VARIABLE = "INSITU_API_KEY"


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _names_loopback(url: str) -> bool:
    try:
        return _is_loopback(urlsplit(url).hostname)
    except ValueError:
        return False


@dataclasses.dataclass(frozen=True)
class Access:
    address: str
    """The address that the server listens on."""
    key: str | None

    def __post_init__(self) -> None:
        if not self.key and not _is_loopback(self.address):
            raise Error(
                f"other machines can reach {self.address}, so the server needs an API key; "
                f"set {KEY_VARIABLE}, or give --api-key"
            )

    def check(self, path: str, headers: Headers) -> None:
        # A web page can make a browser call loopback, under the page's own host name or from it.
        if _is_loopback(self.address):
            if not _names_loopback(f"//{headers.get('host', '')}"):
                raise Refusal(403, "host_not_allowed", "this server answers only as localhost")
            if not _names_loopback(headers.get("origin", "//localhost")):
                raise Refusal(403, "origin_not_allowed", "this server answers no other site's page")
        if self.key and path != "/health":
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.encode("latin-1"), self.key.encode())
            if scheme.lower() != "bearer" or not is_right:
                raise Refusal(401, "invalid_api_key", "the API key is missing or wrong")
