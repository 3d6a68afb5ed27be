"""`Alerts`: tells people, once, of each event that needs them."""

from __future__ import annotations

import html
import smtplib
import ssl
from collections.abc import Iterable, Sequence
from email.message import EmailMessage
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

from mdh_assets.automation import webhook as posting
from mdh_assets.automation.events import KINDS, Event
from mdh_assets.core import secrets
from mdh_assets.core.errors import MdhError, Unavailable, UsageError
from mdh_assets.core.names import as_names
from mdh_assets.hub.lineage import impact
from mdh_assets.store.catalog import alerts
from mdh_assets.store.storage import Storage

_TIMEOUT = 10
_MOST_AT_ONCE = 20


class Alerts:
    """Tells people, once, of each failure, rejection, schema change, drift or overdue dataset.

    Args:
        webhook: A Slack-compatible URL. It may be a `dagster.EnvVar`.
        email: The address or addresses to write to.
        smtp: The mail server, as `smtp://user:password@host:587` or `smtps://...`. It may be a `dagster.EnvVar`.
        sender: The address that emails come from.
        ui_url: Where people reach the Dagster UI, for the link in each alert.
        on: The kinds of event to send.
        poll_seconds: How often the sensor looks for events.
    """

    def __init__(
        self,
        *,
        webhook: str | None = None,
        email: str | Sequence[str] = (),
        smtp: str | None = None,
        sender: str = "mdh@localhost",
        ui_url: str = "http://127.0.0.1:3000",
        on: str | Sequence[str] = KINDS,
        poll_seconds: int = 30,
    ) -> None:
        self._webhook, self._email, self._smtp, self._sender = webhook, as_names(email), smtp, sender
        self.ui_url, self.on, self.poll_seconds = ui_url.rstrip("/"), set(as_names(on)), poll_seconds
        if bool(self._email) != (smtp is not None) or (webhook is None and smtp is None):
            raise UsageError("Alerts needs webhook=, or both email= and smtp=.")
        if unknown := self.on - set(KINDS):
            raise UsageError(f"Alerts knows no event {unknown.pop()!r}. There are: {', '.join(KINDS)}.")

    def send(self, storage: Storage, events: Iterable[Event]) -> int:
        """Send the events that each channel has not had yet, and return how many were sent.

        :meta private:
        """
        wanted: dict[str, Event] = {}
        for event in events:
            if event.kinds & self.on:
                wanted.setdefault(event.key, event)
        channels = {"webhook": self._post} if self._webhook is not None else {}
        channels |= {"email": self._mail} if self._email else {}
        sent, failures = 0, []
        for channel, deliver in channels.items():
            with storage.catalog.reading() as db:
                done = alerts.already_sent(db, channel, wanted)
            try:
                for event in [event for key, event in wanted.items() if key not in done][:_MOST_AT_ONCE]:
                    deliver(event, self._text(storage, event))
                    with storage.catalog.writing() as db:
                        alerts.mark_sent(db, channel, event.key)
                    sent += 1
            except MdhError as error:
                failures.append(error.public)
        if failures:
            raise Unavailable(" ".join(failures))
        return sent

    def _text(self, storage: Storage, event: Event) -> str:
        downstream = impact.downstream(storage, event.dataset) if event.dataset else []
        link = f"runs/{event.run_id}" if event.run_id else f"assets/{event.dataset}/validated"
        return f"{event.cause}\nDownstream: {', '.join(downstream) or 'nothing known'}\n{self.ui_url}/{link}"

    def _post(self, event: Event, text: str) -> None:
        # Slack reads <...> as a link or a mention.
        body = {"text": html.escape(f"{event.title}\n{text}", quote=False), "mrkdwn": False}
        posting.post(self._webhook, body, {"Idempotency-Key": event.key}, _TIMEOUT)

    def _mail(self, event: Event, text: str) -> None:
        message = EmailMessage()
        message["Subject"] = " ".join(event.title.split())
        message["From"], message["To"], message["Date"] = self._sender, ", ".join(self._email), formatdate()
        message["Message-ID"] = f"<{event.key}@mdh.invalid>"
        message.set_content(text)
        url = urlsplit(str(secrets.resolve(self._smtp)))
        if url.scheme not in ("smtp", "smtps") or not url.hostname:
            raise UsageError("smtp= must be a URL such as smtp://user:password@host:587.")
        try:
            with _connect(url.scheme, url.hostname, url.port or 0) as server:
                if url.username:
                    if url.scheme == "smtp":
                        server.starttls(context=ssl.create_default_context())
                    server.login(unquote(url.username), unquote(url.password or ""))
                server.send_message(message)
            return
        except (OSError, ValueError) as error:
            fault = type(error).__name__
        raise Unavailable(f"The mail server {url.hostname} did not take the alert ({fault}). Check smtp=.")


def _connect(scheme: str, host: str, port: int) -> smtplib.SMTP:
    if scheme == "smtps":
        return smtplib.SMTP_SSL(host, port, timeout=_TIMEOUT, context=ssl.create_default_context())
    return smtplib.SMTP(host, port, timeout=_TIMEOUT)
