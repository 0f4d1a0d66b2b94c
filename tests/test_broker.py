"""Addresses, passwords and certificates, against a real mosquitto."""

import subprocess
from datetime import datetime

import pytest
from pydantic import ValidationError

from idlerwatch.core.errors import UserError
from idlerwatch.core.settings import check_name, first_problem
from idlerwatch.outputs.broker import MqttSettings
from idlerwatch.outputs.connection import LinkError
from idlerwatch.outputs.link import visit
from idlerwatch.outputs.mqtt import MqttOutput
from mosquitto import Mosquitto, wait_until
from scada import Authority

SECRET = "s3cret/with @#"
QUOTED = "s3cret%2Fwith%20%40%23"


def log_in(settings):
    with visit(settings, settings.addresses[0]):
        pass


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("mqtt://broker", "mqtt://broker:1883"),
        (" MQTTS://Broker/ ", "mqtts://broker:8883"),
        ("mqtt://me:s3cret@[::1]:1884", "mqtt://[::1]:1884"),
    ],
)
def test_addresses_are_shown_without_secrets(url, address):
    settings = MqttSettings(url=url)
    assert str(settings.addresses[0]) == address
    assert "s3cret" not in repr(settings) + repr(settings.addresses)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"url": "broker:1883"}, "write it as mqtt://"),
        ({"url": "http://me:s3cret@broker"}, "write it as mqtt://"),
        ({"url": f"mqtt://me:{SECRET}@broker"}, "malformed"),
        ({"url": "mqtt://broker:99999"}, "malformed"),
        ({"url": []}, "give an address"),
        ({"url": 1883}, "give an address"),
        ({"url": ["mqtts://a", "mqtt://b"]}, "must not drop TLS"),
        ({"url": "mqtt://a", "ca_file": "ca.crt"}, "use mqtts://"),
        ({"url": "mqtts://a", "key_file": "a.key"}, "needs cert_file"),
        ({"url": "mqtt://a", "password_file": "p"}, "needs a username"),
        ({"url": "mqtt://me:s3cret@a", "password_file": "p"}, "give one of"),
        ({"url": "mqtt://me:s3cret@a"}, "adding allow_plaintext = true"),
        ({"url": "mqtt://192.0.2.1", "username": "me", "password_file": "p"}, "use mqtts://"),
        (
            {"url": ["mqtt://localhost", "mqtt://b"], "username": "me", "password_credential": "p"},
            "mqtt://b",
        ),
    ],
)
def test_bad_settings_name_the_cause_and_no_secret(table, cause):
    with pytest.raises(ValidationError) as raised:
        MqttSettings(**table)
    _, problem = first_problem(raised.value)
    assert cause in problem
    assert "s3cret" not in problem


@pytest.mark.parametrize(
    "table",
    [
        {"url": "mqtt://me:s3cret@LocalHost"},
        {"url": "mqtt://me:s3cret@127.0.0.2"},
        {"url": "mqtts://me:s3cret@broker"},
        {"url": "mqtt://me:s3cret@broker", "allow_plaintext": True},
    ],
)
def test_a_password_is_allowed_on_loopback_under_tls_or_by_consent(table):
    assert MqttSettings(**table).addresses[0].password == "s3cret"


@pytest.mark.parametrize("name", ["", "a/b", "a+", "#", "a\0", "a\nb", " a", "a\ufffe", "x" * 65])
def test_names_that_would_break_a_topic_are_refused(name):
    with pytest.raises(ValueError, match=r"topic|characters"):
        check_name(name)
    assert check_name("Förderband 2 (süd)")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    passwords = tmp_path_factory.mktemp("broker") / "passwords"
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "pc1", SECRET], check=True)
    with Mosquitto(f"allow_anonymous false\npassword_file {passwords}") as broker:
        yield broker


@pytest.mark.parametrize("text", ["{}", "{}\n", "\ufeff{}\r\n"])
def test_password_from_a_file_as_editors_save_it(guarded, tmp_path, text):
    (tmp_path / "password").write_bytes(text.format(SECRET).encode())
    before = guarded.log().count("u'pc1'")
    log_in(MqttSettings(url=guarded.url, username="pc1", password_file=tmp_path / "password"))
    assert guarded.log().count("u'pc1'") == before + 1


def test_password_from_a_systemd_credential(guarded, tmp_path, monkeypatch):
    settings = MqttSettings(url=guarded.url, username="pc1", password_credential="mqtt")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    with pytest.raises(UserError, match=r"cannot read the password.*LoadCredential=mqtt"):
        log_in(settings)
    (tmp_path / "mqtt").write_text(SECRET)
    log_in(settings)


def test_password_in_the_url_works_and_is_never_shown(guarded):
    log_in(MqttSettings(url=f"mqtt://pc1:{QUOTED}@127.0.0.1:{guarded.port}"))
    with pytest.raises(LinkError, match="check username and password") as raised:
        log_in(MqttSettings(url=f"mqtt://pc1:s3cret@127.0.0.1:{guarded.port}"))
    assert "s3cret" not in str(raised.value)


def test_a_corrected_password_is_taken_up_without_a_restart(guarded, tmp_path, caplog):
    (tmp_path / "password").write_text("s3cret of last year")
    settings = MqttSettings(url=guarded.url, username="pc1", password_file=tmp_path / "password")
    output = MqttOutput(settings, "pit", "pc1", tmp_path)
    output.start()
    try:
        assert "check username and password" in wait_until(lambda: output.status()["error"])
        (tmp_path / "password").write_text(SECRET)
        wait_until(lambda: output.connected)
    finally:
        output.close()
    assert "s3cret" not in caplog.text


def tls_broker(authority, clients=False, **certificate):
    cert, key = authority.issue("broker", **certificate)
    return Mosquitto(
        f"cafile {authority.file}\ncertfile {cert}\nkeyfile {key}\n"
        f"require_certificate {str(clients).lower()}\nallow_anonymous true"
    )


def try_tls(broker, **files):
    log_in(MqttSettings(url=f"mqtts://127.0.0.1:{broker.port}", **files))


def test_only_a_broker_signed_by_our_authority_is_trusted(tmp_path):
    ours, other = Authority(tmp_path), Authority(tmp_path, "other")
    with tls_broker(ours) as broker:
        try_tls(broker, ca_file=ours.file)
        for ca_file in (other.file, None):
            with pytest.raises(LinkError, match="certificate is not trusted"):
                try_tls(broker, ca_file=ca_file)
        with pytest.raises(UserError, match=r"cannot use ca_file .*missing"):
            try_tls(broker, ca_file=tmp_path / "missing")
        with pytest.raises(LinkError, match="require TLS"):
            log_in(MqttSettings(url=broker.url))


@pytest.mark.parametrize(
    ("certificate", "cause"),
    [({"host": "elsewhere.test"}, "mismatch"), ({"not_after": datetime(2020, 1, 1)}, "expired")],
)
def test_a_certificate_for_another_host_or_time_is_refused(tmp_path, certificate, cause):
    authority = Authority(tmp_path)
    with tls_broker(authority, **certificate) as broker, pytest.raises(LinkError, match=cause):
        try_tls(broker, ca_file=authority.file)


def test_client_certificates(tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.issue("pc1")
    _, wrong_key = authority.issue("pc2")
    locked = tmp_path / "locked.key"
    lock = ["openssl", "pkey", "-in", key, "-out", locked, "-aes128", "-passout", "pass:word"]
    subprocess.run(lock, check=True)
    with tls_broker(authority, clients=True) as broker:
        try_tls(broker, ca_file=authority.file, cert_file=cert, key_file=key)
        with pytest.raises(LinkError, match="client certificate"):
            try_tls(broker, ca_file=authority.file)
        with pytest.raises(UserError, match="cannot use cert_file"):
            try_tls(broker, ca_file=authority.file, cert_file=cert, key_file=wrong_key)
        with pytest.raises(UserError, match="must not be encrypted"):
            try_tls(broker, ca_file=authority.file, cert_file=cert, key_file=locked)
