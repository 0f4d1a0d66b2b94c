"""One connection to one broker, driven by the thread that owns it.

paho's own network thread is never started: it dies unseen when a callback raises. Here any failure
reaches the owner as an exception, and the client is thrown away with whatever it had queued.
"""

import select
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from idlerwatch.outputs.broker import Address, MqttSettings
from idlerwatch.outputs.packets import Limits, Packet, Received

CONNECT_TIMEOUT_S = 5.0
"""Enough for TLS over a satellite link, and short enough to fail over soon."""
TICK_S = 0.25
"""An idle connection looks at its timers this often, well within the shortest keep-alive."""
MAX_INCOMING_BYTES = 1024 * 1024
"""Room for the birth of a PLC with 10,000 tags. An MQTT 5 broker does not even send more."""
READS_PER_PUMP = 200
"""A flood of incoming messages must leave time to send."""
SESSION_EXPIRY_S = 90 * 86_400
"""How long a broker queues for a persistent session whose client is away."""
MAX_UNANSWERED = 10
"""Below the 20 messages in flight that brokers commonly allow."""

Answered = Callable[[str | None], None]
"""Called with None when the broker accepts a request, or with its reason for refusing."""


class LinkError(Exception):
    """Why a connection could not be made or kept, in words for the user."""


class HungUp(LinkError):
    """The broker closed the connection. Some do so on every message that they refuse."""


class VersionRefused(LinkError):
    """The broker says that it does not speak this version of MQTT."""


class NoAnswer(LinkError):
    """The broker may be failing, or too old to make sense of MQTT 5."""


class WillRefused(LinkError):
    """The will is beyond the broker's limits. The connection's `limits` now say so."""


class Connection:
    def __init__(
        self, settings: MqttSettings, address: Address, client_id: str, v5: bool, limits: Limits
    ) -> None:
        self.address, self.v5, self.limits = address, v5, limits
        self._settings, self._client_id = settings, client_id
        self._connack: ReasonCode | None = None
        self._inbox: list[paho.MQTTMessage] = []
        self._unanswered: dict[int, tuple[float, Answered]] = {}
        self._max_unanswered = MAX_UNANSWERED
        self._failure: LinkError = HungUp("the broker closed the connection")

    def _new_client(self, persistent: bool) -> paho.Client:
        client = paho.Client(
            CallbackAPIVersion.VERSION2,
            self._client_id,
            clean_session=None if self.v5 else not persistent,
            protocol=paho.MQTTv5 if self.v5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.connect_timeout = CONNECT_TIMEOUT_S
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_message = lambda _c, _u, message: self._inbox.append(message)
        client.on_publish = lambda _c, _u, mid, reason, _p: self._answer(mid, reason)
        client.on_subscribe = lambda _c, _u, mid, reasons, _p: self._answer(mid, reasons[0])
        client.on_unsubscribe = lambda _c, _u, mid, _r, _p: self._answer(mid, None)
        address, settings = self.address, self._settings
        if username := address.username or settings.username:
            client.username_pw_set(username, address.password or settings.read_password())
        if address.scheme == "mqtts":
            client.tls_set_context(settings.tls_context())
        return client

    def request(self, will: Packet | None = None, persistent: bool = False) -> None:
        """Send CONNECT. A `persistent` session keeps its subscriptions and queue between two."""
        self._client = self._new_client(persistent)
        if will:
            will = self.limits.within(will)
            self._client.will_set(will.topic, will.payload, will.qos, will.retain)
        options: dict[str, Any] = {}
        if self.v5:
            properties = Properties(PacketTypes.CONNECT)
            properties.MaximumPacketSize = MAX_INCOMING_BYTES
            if persistent:
                properties.SessionExpiryInterval = SESSION_EXPIRY_S
            options = {"clean_start": not persistent, "properties": properties}
        host, port = self.address.host, self.address.port
        try:
            self._client.connect(host, port, self._settings.keepalive_s, **options)
        except ssl.SSLCertVerificationError as error:
            raise LinkError(
                f"its certificate is not trusted ({error.verify_message.rstrip('.')}); "
                "check ca_file, the host name and this computer's clock"
            ) from None
        except ssl.SSLError as error:
            raise LinkError(f"TLS failed ({error.reason}); is this its TLS port?") from None
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise LinkError(f"cannot connect ({cause}); check the url and the broker") from None
        if isinstance(sock := self._client.socket(), socket.socket):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def await_acceptance(self) -> None:
        deadline = time.monotonic() + CONNECT_TIMEOUT_S
        try:
            while self._connack is None and time.monotonic() < deadline:
                self.pump()
        except LinkError as error:
            if self._connack is None:
                need = "a client certificate" if self.address.scheme == "mqtts" else "TLS"
                limits = "" if self.v5 else ", or forbid retained messages or QoS 1"
                hint = f"; does it require {need}{limits}?" if isinstance(error, HungUp) else ""
                raise NoAnswer(f"{error}{hint}") from None
        if self._connack is None:
            raise NoAnswer("the broker does not answer")
        if self._connack == "Unsupported protocol version":
            raise VersionRefused("the broker refuses this version of MQTT; check `protocol`")
        if self._connack == "Retain not supported" and self.limits.retain:
            self.limits = replace(self.limits, retain=False)
            raise WillRefused
        if self._connack == "QoS not supported" and self.limits.qos:
            self.limits = replace(self.limits, qos=0)
            raise WillRefused
        if self._connack in ("Bad user name or password", "Not authorized"):
            raise LinkError(f"the broker refused ({self._connack}); check username and password")
        if self._connack.is_failure:
            raise LinkError(f"the broker refused ({self._connack}); see its log and its limits")

    @property
    def states_refusals(self) -> bool:
        """With MQTT 3.1.1 a broker acknowledges even what it refuses, and with QoS 0 nothing."""
        return self.v5 and self.limits.qos > 0

    @property
    def clear(self) -> bool:
        """Whether the socket has taken all that was sent. Until then more would pile up here."""
        return self._client.socket() is not None and not self._client.want_write()

    @property
    def has_room(self) -> bool:
        """Whether another QoS 1 message may be sent."""
        return self.clear and len(self._unanswered) < self._max_unanswered

    def send(self, packet: Packet, answered: Answered = lambda _: None) -> None:
        """Publish within the broker's limits. Only a packet with QoS 1 is answered."""
        if not self.limits.fits(packet):
            raise LinkError(self.limits.too_large(packet))
        properties = None
        if self.v5 and packet.expiry_s:
            properties = Properties(PacketTypes.PUBLISH)
            properties.MessageExpiryInterval = packet.expiry_s
        topic, payload, qos, retain, _ = self.limits.within(packet)
        info = self._client.publish(topic, payload, qos, retain, properties)
        if qos or info.rc:
            self._await(info.rc, info.mid, answered)
        elif packet.qos:
            self.round_trip(answered)

    def subscribe(self, topic: str, qos: int, answered: Answered = lambda _: None) -> None:
        self._await(*self._client.subscribe(topic, qos), answered)

    def round_trip(self, answered: Answered = lambda _: None) -> None:
        """Ask for nothing. The answer shows that the broker has read all that came before."""
        self._await(*self._client.unsubscribe("idlerwatch/nothing"), answered)

    @contextmanager
    def receiving(self) -> Iterator[list[Received]]:
        """What has arrived. It is acknowledged only if the block succeeds."""
        messages, self._inbox = self._inbox, []
        yield [
            Received(message.topic, bytes(message.payload), bool(message.retain))
            for message in messages
            if len(message.payload) <= MAX_INCOMING_BYTES
        ]
        for message in messages:
            self._client.ack(message.mid, message.qos)

    def pump(self, wake_fd: int | None = None, timeout_s: float = TICK_S) -> None:
        """Wait for the socket or `wake_fd`, then read, write and check that the broker is alive."""
        client = self._client
        self._wait(0 if self._inbox and wake_fd else timeout_s, wake_fd, client.want_write())
        for _ in range(READS_PER_PUMP):
            if not self._wait(0):
                break
            if client.loop_read():
                raise self._failure
        if client.loop_write() or client.loop_misc():
            raise self._failure
        overdue = time.monotonic() - 2 * self._settings.keepalive_s
        if any(sent < overdue for sent, _ in self._unanswered.values()):
            raise LinkError("the broker stopped answering")

    def settle(self, deadline: float | None = None) -> None:
        """Wait until all that was sent is answered."""
        deadline = deadline or time.monotonic() + CONNECT_TIMEOUT_S
        while self._unanswered or not self.clear:
            if (left_s := deadline - time.monotonic()) < 0:
                raise LinkError("the broker stopped answering")
            self.pump(timeout_s=min(left_s, TICK_S))

    def disconnect(self, with_will: bool = False) -> None:
        reason = ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message")
        self._client.disconnect(reason if with_will and self.v5 else None)

    def drop(self) -> None:
        """Close the socket. Unless `disconnect` came first, the broker publishes the will."""
        if sock := self._client.socket():
            sock.close()

    def _wait(self, timeout_s: float, wake_fd: int | None = None, to_write: bool = False) -> bool:
        """Whether, within the time, there is something to read or either of the others is ready."""
        if (sock := self._client.socket()) is None:
            raise self._failure
        if isinstance(sock, ssl.SSLSocket) and sock.pending():
            return True
        poll = select.poll()
        poll.register(sock, select.POLLIN | (select.POLLOUT if to_write else 0))
        if wake_fd is not None:
            poll.register(wake_fd, select.POLLIN)
        return bool(poll.poll(1000 * timeout_s))

    def _await(self, failed: int, mid: int | None, answered: Answered) -> None:
        if failed or mid is None:
            raise self._failure
        self._unanswered[mid] = (time.monotonic(), answered)

    def _answer(self, mid: int, reason: ReasonCode | None) -> None:
        if waiting := self._unanswered.pop(mid, None):
            waiting[1](str(reason) if reason is not None and reason.is_failure else None)

    def _on_connect(self, _c: Any, _u: Any, _f: Any, reason: ReasonCode, stated: Any) -> None:
        self._connack = reason
        if not reason.is_failure:
            self._max_unanswered = min(MAX_UNANSWERED, getattr(stated, "ReceiveMaximum", 0xFFFF))
            self.limits = Limits(
                retain=bool(getattr(stated, "RetainAvailable", self.limits.retain)),
                qos=getattr(stated, "MaximumQoS", self.limits.qos),
                packet_bytes=getattr(stated, "MaximumPacketSize", None),
            )

    def _on_disconnect(self, _c: Any, _u: Any, flags: Any, reason: ReasonCode, _p: Any) -> None:
        if flags.is_disconnect_packet_from_server:
            self._failure = HungUp(f"the broker closed the connection ({reason})")
        elif reason == "Keep alive timeout":
            self._failure = LinkError("the broker stopped answering")
