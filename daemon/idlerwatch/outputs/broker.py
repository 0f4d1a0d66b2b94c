"""The [mqtt] table: which brokers to use, and how to prove who is who."""

import ipaddress
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, field_validator, model_validator

from idlerwatch.core.errors import UserError
from idlerwatch.core.settings import Name, Strict

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
SERVICE_CREDENTIALS = "/run/credentials/idlerwatch.service"
"""Where `idlerwatch check` finds the credentials of the running service."""


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    username: str | None
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        """No error quotes the URL, which may hold a password."""
        advice = "write it as mqtt://host:1883, or mqtts://host:8883 for TLS"
        try:
            parts = urlsplit(url.strip())
            port = parts.port
        except ValueError:
            raise ValueError(f"the broker's host or port is malformed; {advice}") from None
        extra = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname or extra or port == 0:
            raise ValueError(f"this is not a broker's address; {advice}")
        username, password = (unquote(p) if p else None for p in (parts.username, parts.password))
        port = port or DEFAULT_PORTS[parts.scheme]
        return cls(parts.scheme, parts.hostname, port, username, password)

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def fingerprint(*files: Path | None) -> tuple[int | None, ...]:
    """Changes when the content of any of the files does, or whether it can be read."""

    def of(file: Path | None) -> int | None:
        try:
            return hash(file.read_bytes()) if file else None
        except OSError:
            return None

    return tuple(map(of, files))


class MqttSettings(Strict):
    url: str | Annotated[list[str], Field(min_length=1)] = Field(
        repr=False,
        description="mqtt://host:1883, or mqtts://host:8883 for TLS. A list gives failover.",
    )
    username: str | None = None
    password_file: Path | None = Field(default=None, description="A file holding the password.")
    password_credential: Name | None = Field(
        default=None, description="The name of a systemd credential holding the password."
    )
    allow_plaintext: bool = Field(
        default=False, description="Let the password go to another machine without TLS."
    )
    ca_file: Path | None = Field(
        default=None, description="The authorities to trust, in place of the system's."
    )
    cert_file: Path | None = Field(default=None, description="This node's certificate, as PEM.")
    key_file: Path | None = Field(
        default=None, description="The certificate's key, if `cert_file` does not hold it."
    )
    protocol: Literal["auto", "5", "3.1.1"] = Field(
        default="auto", description="`auto` is MQTT 5, or 3.1.1 with a broker that refuses it."
    )
    keepalive_s: int = Field(
        default=10, ge=1, le=600, description="A silent broker is given up after twice this."
    )
    heartbeat_s: int = Field(
        default=10, ge=1, le=3600, description="How often an unchanged state is sent again."
    )
    windows: bool = Field(default=True, description="Whether to send each second's verdict.")
    outbox_events: int = Field(
        default=50_000,
        ge=10,
        le=500_000,
        description="How many events may wait for a broker. Alarms are the last to be dropped.",
    )

    @field_validator("url", mode="before")
    @classmethod
    def _addresses(cls, value: Any) -> Any:
        urls = value if isinstance(value, list) else [value]
        if not urls or not all(isinstance(url, str) for url in urls):
            raise ValueError('give an address such as "mqtt://host:1883", or a list of them')
        if len({Address.parse(url).scheme for url in urls}) > 1:
            raise ValueError(
                "failover must not drop TLS: use mqtts:// for every broker or for none"
            )
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        addresses = self.addresses
        if (self.ca_file or self.cert_file or self.key_file) and addresses[0].scheme != "mqtts":
            raise ValueError("certificates are given but the url has no TLS; use mqtts://")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        for address in addresses:
            passwords = [p for p in (self.password_file, self.password_credential) if p]
            if len(passwords) + bool(address.password) > 1:
                raise ValueError("give one of password_file, password_credential or the url's")
            if not (passwords or address.password):
                continue
            if not (address.username or self.username):
                raise ValueError("a password needs a username")
            if address.scheme == "mqtt" and not (address.is_loopback or self.allow_plaintext):
                raise ValueError(
                    f"the password would cross the network to {address} in the clear; use "
                    "mqtts://, or accept that by adding allow_plaintext = true to [mqtt]"
                )
        return self

    @property
    def addresses(self) -> list[Address]:
        urls = [self.url] if isinstance(self.url, str) else self.url
        return [Address.parse(url) for url in urls]

    def read_secrets(self) -> tuple[object, ...]:
        """Something that changes when the password or a certificate does. Raises UserError."""
        if self.addresses[0].scheme == "mqtts":
            self.tls_context()
        return hash(self.read_password()), fingerprint(self.ca_file, self.cert_file, self.key_file)

    def read_password(self) -> str | None:
        """Read at each connection, like the certificates, so that a new one needs no restart."""
        path, advice = self.password_file, ""
        if self.password_credential:
            folder = os.environ.get("CREDENTIALS_DIRECTORY", SERVICE_CREDENTIALS)
            path = Path(folder, self.password_credential)
            advice = f"; it needs a running unit with LoadCredential={path.name}:FILE"
        try:
            return path.read_text("utf-8-sig").rstrip("\r\n") if path else None
        except OSError as error:
            raise UserError(
                f"cannot read the password in {path}: {error.strerror}{advice}"
            ) from None
        except UnicodeError:
            raise UserError(f"the password in {path} is not UTF-8 text") from None

    def tls_context(self) -> ssl.SSLContext:
        """Checks the broker's certificate and name. Nothing turns that off."""

        def refuse_passphrase() -> str:
            raise UserError(f"the key in {self.key_file or self.cert_file} must not be encrypted")

        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise UserError(f"cannot use ca_file {self.ca_file}: {error.strerror}") from None
        try:
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file, refuse_passphrase)
        except OSError as error:
            raise UserError(
                f"cannot use cert_file {self.cert_file} with the key in "
                f"{self.key_file or self.cert_file}: {error.strerror}"
            ) from None
        return context
