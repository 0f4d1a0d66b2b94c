"""The web server of a daemon or a hub: its settings, its socket and its thread."""

import ipaddress
import socket
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from idlerwatch.core.errors import UserError
from idlerwatch.core.settings import Strict
from idlerwatch.storage.history import History
from idlerwatch.web.site import LiveSite

MIN_PASSWORD = 12
"""Characters. Wrong attempts are not limited, so the password must be too long to guess."""
MAX_CONNECTIONS = 200
"""About 30 browsers. It keeps the pages from using up the daemon's memory and open files."""


class WebSettings(Strict):
    enabled: bool = True
    listen: str = Field(default="127.0.0.1:8080", description="ADDRESS:PORT")
    password_file: Path | None = Field(
        default=None, description="Holds the password, which is also the bearer token."
    )
    certificate: Path | None = Field(default=None, description="A PEM file. Switches TLS on.")
    key: Path | None = Field(default=None, description="If it is not in the certificate's file.")
    hosts: tuple[str, ...] = Field(
        default=(), description="Names for this server besides its address and host name."
    )
    allow_plaintext: bool = Field(
        default=False, description="Serve other machines without TLS, password and all."
    )

    @model_validator(mode="after")
    def _safe(self) -> Self:
        address, _ = self.endpoint()
        if self.enabled and not self.password_file and (self.hosts or not address.is_loopback):
            raise ValueError(
                "other machines could reach the dashboard and its clips; set password_file, "
                "or listen on 127.0.0.1 with no hosts"
            )
        unencrypted = not self.certificate and not address.is_loopback
        if self.enabled and unencrypted and not self.allow_plaintext:
            raise ValueError(
                "the dashboard's password and clips would cross the network unencrypted; set "
                "certificate and key, or add allow_plaintext = true to [web] to accept that"
            )
        if self.key and not self.certificate:
            raise ValueError("a key needs its certificate")
        return self

    def endpoint(self) -> tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]:
        try:
            parts = urlsplit(f"//{self.listen}")
            if parts.port is None or parts.path or parts.username:
                raise ValueError
            host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
            return ipaddress.ip_address(host or ""), parts.port
        except ValueError:
            raise ValueError(
                'listen must be an IP address and a port, such as "127.0.0.1:8080"'
            ) from None

    def check(self) -> None:
        """Raises UserError if the password or the certificate cannot be used. Opens no port."""
        if self.enabled:
            self.password()
            self.tls()

    def tls(self) -> ssl.SSLContext | None:
        if not self.certificate:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Without a password, OpenSSL would wait at the terminal for an encrypted key's.
            context.load_cert_chain(self.certificate, self.key, password="\n")
        except OSError as error:
            raise UserError(
                f"[web] certificate {self.certificate}: it or its key is missing, "
                f"encrypted, mismatched or not PEM ({error.strerror})"
            ) from None
        return context

    def password(self) -> str | None:
        if not self.password_file:
            return None
        try:
            password = self.password_file.read_text("utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "not UTF-8 text")
            raise UserError(f"[web] password_file {self.password_file}: {cause}") from None
        if len(password) < MIN_PASSWORD:
            raise UserError(
                f"[web] password_file {self.password_file}: "
                f"the password needs at least {MIN_PASSWORD} characters"
            )
        return password


class WebServer:
    """Serves the dashboard, /healthz and /metrics."""

    def __init__(
        self, settings: WebSettings, site: LiveSite, history: History, metrics: Callable[[], bytes]
    ) -> None:
        self._settings = settings
        self._site, self._history, self._metrics = site, history, metrics
        self._address, self._port = settings.endpoint()
        self._stop: Callable[[], None] = lambda: None

    @property
    def url(self) -> str:
        host = f"[{self._address}]" if self._address.version == 6 else str(self._address)
        if self._address.is_unspecified:
            host = socket.gethostname()
        return f"{'https' if self._settings.certificate else 'http'}://{host}:{self._port}"

    def start(self) -> None:
        """Raises UserError if the password, certificate or port cannot be used."""
        settings = self._settings
        if not settings.enabled:
            return
        # Imported here, so that commands which only read the settings start quickly.
        import uvicorn

        from idlerwatch.web.guard import Guard
        from idlerwatch.web.routes import application

        app = application(self._site, self._history, self._metrics)
        config = uvicorn.Config(
            Guard(app, settings.password(), settings.hosts),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=1,
        )
        config.load()
        config.ssl = settings.tls()
        listener = self._listen()
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
        thread.start()

        def stop() -> None:
            server.should_exit = True
            thread.join(1.5)
            listener.close()

        self._stop = stop

    def close(self) -> None:
        self._stop()

    def _listen(self) -> socket.socket:
        family = socket.AF_INET6 if self._address.version == 6 else socket.AF_INET
        try:
            listener = socket.create_server((str(self._address), self._port), family=family)
        except OSError as error:
            cause = (error.strerror or "").partition(" (")[0].lower()
            raise UserError(
                f"cannot listen on {self._settings.listen}: {cause}; change [web] listen"
            ) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port = listener.getsockname()[1]
        return listener
