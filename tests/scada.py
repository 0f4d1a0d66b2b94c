"""Verdicts, events and certificates for the tests of the broker outputs."""

import ssl
import uuid
from datetime import UTC, datetime

import trustme

from idlerwatch.core.messages import Event, Verdict
from idlerwatch.service.config import Config

ALARM = {"condition": "alarm", "fault": "outer_race", "stage": "incipient", "severity": 70}
HELD = ALARM | {"condition": "unknown", "sensor": "no_audio", "held": "alarm"}


def verdict(idler="042", **fields):
    plain = {"conveyor": "cv01", "idler": idler, "time": datetime.now(UTC), "condition": "ok"}
    return Verdict(**plain | fields)


def change(output, idler="042", **fields):
    """Publish a verdict that is an event, and return the event."""
    new = verdict(idler, **fields)
    event = Event(**dict(new), id=uuid.uuid4().hex, previous="ok")
    output.publish(new, event)
    return event


class Authority:
    """A throw-away certificate authority that writes its files to `folder`."""

    def __init__(self, folder, name="ca"):
        self.folder, self._ca = folder, trustme.CA()
        self.file = folder / f"{name}.crt"
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, name, host="127.0.0.1", **options):
        """Returns the certificate's file and the key's."""
        issued = self._ca.issue_cert(host, common_name=name, **options)
        issued.cert_chain_pems[0].write_to_path(self.folder / f"{name}.crt")
        issued.private_key_pem.write_to_path(self.folder / f"{name}.key")
        return self.folder / f"{name}.crt", self.folder / f"{name}.key"

    def context(self):
        return ssl.create_default_context(cafile=self.file)


def site_config(folder, url, idlers=("042",), plc=None, mqtt=None, **tables):
    """A site of one conveyor, for tests that never open its microphones."""
    microphones = [{"name": name, "file": folder / "unheard.wav"} for name in idlers]
    conveyor = {"name": "cv01", "belt_speed_m_s": 4, "roller_diameter_mm": 152, "bearing": "6308"}
    plain = {
        "site": "pit",
        "node": "pc1",
        "data_dir": folder / "data",
        "mqtt": {"url": url} | (mqtt or {}),
        "web": {"listen": "127.0.0.1:0"},
        "conveyor": [conveyor | {"plc": plc, "idler": microphones}],
    }
    return Config.model_validate(plain | tables)
