"""HTTPS and mail logins, against loopback servers with a certificate of our own."""

import ssl
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

import mdh_assets as mdh
from mdh_assets.automation.events import Event
from mdh_tests.fixtures.http_server import Answer, serving
from mdh_tests.support import free_port

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")
EVENT = Event("key", frozenset(["failed"]), "title", "cause", None, "run")


@pytest.fixture
def tls(monkeypatch, tmp_path):
    """`trust()` makes clients accept the certificate in `context`."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def trust():
        for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
            monkeypatch.setenv(name, str(tmp_path / "ca.pem"))

    return SimpleNamespace(context=context, trust=trust)


def test_a_token_goes_only_to_a_trusted_server_and_never_on_to_plain_http(hub, tls, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "secret")
    with (
        serving([{"id": 1}]) as plain,
        serving(Answer(status=302, headers={"Location": plain.url}), tls=tls.context) as api,
    ):
        source = mdh.Http(api.url, token_env="API_TOKEN")
        with pytest.raises(mdh.SourceError, match="can be trusted"):
            hub.write("t", source)
        assert api.asked == []
        tls.trust()
        assert hub.write("t", source).rows == 1
    assert [asked.headers["Authorization"] for asked in (*api.asked, *plain.asked)] == ["Bearer secret", None]


@contextmanager
def mail_server(**options):
    seen = SimpleNamespace(logins=[], mails=[])

    class Receiver:
        async def handle_DATA(self, server, session, envelope):
            seen.mails.append(envelope.rcpt_tos)
            return "250 OK"

    def log_in(server, session, envelope, mechanism, login):
        seen.logins.append((login.login, login.password))
        return AuthResult(success=True)

    settings = {"authenticator": log_in, "auth_require_tls": False, "server_hostname": "127.0.0.1"}
    server = Controller(Receiver(), hostname="127.0.0.1", port=free_port(), **settings, **options)
    server.start()
    seen.address = f"me:p%40ss@127.0.0.1:{server.port}"
    try:
        yield seen
    finally:
        server.stop()


@pytest.mark.parametrize(("scheme", "option"), [("smtp", "tls_context"), ("smtps", "ssl_context")])
def test_a_mail_login_waits_for_a_trusted_certificate(hub, tls, scheme, option):
    hub.storage.catalog.create()
    with mail_server(**{option: tls.context}) as seen:
        alerts = mdh.Alerts(email="team@example.invalid", smtp=f"{scheme}://{seen.address}")
        with pytest.raises(mdh.Unavailable, match="SSLCertVerificationError"):
            alerts.send(hub.storage, [EVENT])
        assert seen.logins == []
        tls.trust()
        assert alerts.send(hub.storage, [EVENT]) == 1
    assert (seen.logins, seen.mails) == ([(b"me", b"p@ss")], [["team@example.invalid"]])


def test_a_mail_server_without_tls_gets_no_password(hub):
    hub.storage.catalog.create()
    with mail_server() as seen, pytest.raises(mdh.Unavailable, match="SMTPNotSupportedError"):
        mdh.Alerts(email="team@example.invalid", smtp=f"smtp://{seen.address}").send(hub.storage, [EVENT])
    assert seen.logins == []
