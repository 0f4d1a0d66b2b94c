"""Checks on each request: its Host header, its password, and where a change comes from."""

import base64
import contextlib
import hmac
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADERS = {
    # Bokeh writes its own style sheets, with icons inside them.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Guard:
    def __init__(self, app: ASGIApp, password: str | None, hosts: Iterable[str]) -> None:
        self._app, self._password = app, password
        self._names = {"localhost", *(_host_name(host) for host in hosts)} - {None}
        if password:
            own = socket.gethostname().lower()
            self._names |= {own, f"{own}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        # Against DNS rebinding: a foreign page that points its name here still sends that name.
        if _host_name(headers.get("host", "")) not in (*self._names, scope["server"][0]):
            return PlainTextResponse("Unknown host name; add it to [web] hosts.", 400)
        if scope["path"] != "/healthz" and not self._knows_password(headers):
            challenge = {"WWW-Authenticate": 'Basic realm="idlerwatch", charset="UTF-8"'}
            return PlainTextResponse("The password is needed, with any user name.", 401, challenge)
        if scope["method"] not in ("GET", "HEAD") and not _from_own_page(headers):
            return PlainTextResponse("A change must be JSON, from no other web site.", 403)
        return None

    def _knows_password(self, headers: Headers) -> bool:
        if self._password is None:
            return True
        scheme, _, value = headers.get("authorization", "").partition(" ")
        given = b""
        if scheme.lower() == "bearer":
            given = value.encode("latin-1")
        elif scheme.lower() == "basic":
            with contextlib.suppress(ValueError):
                given = base64.b64decode(value).partition(b":")[2]
        return hmac.compare_digest(given, self._password.encode())


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _from_own_page(headers: Headers) -> bool:
    """No form can send JSON, and browsers name the origin of any script that does."""
    own = [f"{scheme}://{headers['host']}" for scheme in ("http", "https")]
    return (
        headers.get("content-type", "").partition(";")[0].strip() == "application/json"
        and headers.get("origin", own[0]) in own
        and headers.get("sec-fetch-site", "same-origin") == "same-origin"
    )
