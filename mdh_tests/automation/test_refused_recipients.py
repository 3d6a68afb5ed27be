from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

import mdh_assets as mdh
from mdh_assets.automation.events import Event
from mdh_tests.support import free_port

ANN, BOB = "ann@example.com", "bob@example.com"


@pytest.fixture
def server(hub):
    hub.storage.catalog.create()
    state = SimpleNamespace(refused={BOB}, got=[])

    class Receiver:
        async def handle_RCPT(self, server, session, envelope, address, options):
            if address in state.refused:
                return "450 Try again later"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            state.got += envelope.rcpt_tos
            return "250 OK"

    controller = Controller(Receiver(), hostname="127.0.0.1", port=free_port(), server_hostname="localhost")
    controller.start()
    state.alerts = mdh.Alerts(email=[f"Ann <{ANN}>", BOB], smtp=f"smtp://127.0.0.1:{controller.port}")
    yield state
    controller.stop()


def events(count):
    return [Event(str(key), frozenset(["failed"]), "It failed", "", None, "run") for key in range(count)]


@pytest.mark.parametrize("count", [1, 25])
def test_a_refused_recipient_gets_each_alert_later_and_the_others_get_it_once(hub, server, count):
    for _ in range(3):
        with pytest.raises(mdh.Unavailable, match=rf"refused {BOB} \(450\)"):
            server.alerts.send(hub.storage, events(count))
    assert server.got == [ANN] * count
    server.refused.clear()
    assert sum(server.alerts.send(hub.storage, events(count)) for _ in range(3)) == count
    assert server.got == [ANN] * count + [BOB] * count


@pytest.mark.parametrize("password", ["1/second", "1#second", "1?second"])
def test_a_password_that_would_be_taken_for_the_host_is_refused(hub, password):
    hub.storage.catalog.create()
    alerts = mdh.Alerts(email=ANN, smtp=f"smtp://ann:x@127.0.0.1:{password}@127.0.0.1")
    with pytest.raises(mdh.Unavailable, match="%2F"):
        alerts.send(hub.storage, events(1))
