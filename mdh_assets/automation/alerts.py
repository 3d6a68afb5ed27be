"""`Alerts`: tells people, once, of each event that needs them."""

from __future__ import annotations

import html
import smtplib
import ssl
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from email.message import EmailMessage
from email.utils import formatdate, getaddresses
from itertools import islice
from urllib.parse import SplitResult, unquote, urlsplit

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
        channels = [self._post_new] if self._webhook is not None else []
        channels += [self._mail_new] if self._email else []
        sent, failures = 0, list[str]()
        for send_new in channels:
            try:
                for _ in islice(send_new(storage, wanted, failures), _MOST_AT_ONCE):
                    sent += 1
            except MdhError as error:
                failures.append(error.public)
        if failures:
            raise Unavailable(" ".join(failures))
        return sent

    def _post_new(self, storage: Storage, events: Mapping[str, Event], failures: list[str]) -> Iterator[Event]:
        """Post each event that the webhook has not had, and yield it."""
        for key in _unsent(storage, "webhook", events):
            self._post(events[key], self._text(storage, events[key]))
            _mark_sent(storage, ["webhook"], key)
            yield events[key]

    def _mail_new(self, storage: Storage, events: Mapping[str, Event], failures: list[str]) -> Iterator[Event]:
        """Mail each event to the recipients who have not had it, and yield it. Refusals are added to `failures`.

        The channel `email` records that everyone has had an event. Until then, each recipient is a channel.
        """
        keys = _unsent(storage, "email", events)
        owed = {to: set(_unsent(storage, f"email {to}", keys)) for _, to in getaddresses(self._email)}
        refused: dict[str, int] = {}
        for key in keys:
            waiting = [to for to in owed if key in owed[to]]
            # A recipient who was refused waits for the next tick, and so holds up nobody else's alerts.
            if trying := [to for to in waiting if to not in refused]:
                codes = self._mail(events[key], self._text(storage, events[key]), trying)
                failures += [f"The mail server refused {to} ({code}). Check email=." for to, code in codes.items()]
                refused |= codes
                reached = [to for to in trying if to not in codes]
                _mark_sent(storage, ["email"] if reached == waiting else [f"email {to}" for to in reached], key)
                if reached:
                    yield events[key]

    def _text(self, storage: Storage, event: Event) -> str:
        downstream = impact.downstream(storage, event.dataset) if event.dataset else []
        link = f"runs/{event.run_id}" if event.run_id else f"assets/{event.dataset}/validated"
        return f"{event.cause}\nDownstream: {', '.join(downstream) or 'nothing known'}\n{self.ui_url}/{link}"

    def _post(self, event: Event, text: str) -> None:
        # Slack reads <...> as a link or a mention.
        body = {"text": html.escape(f"{event.title}\n{text}", quote=False), "mrkdwn": False}
        posting.post(self._webhook, body, {"Idempotency-Key": event.key}, _TIMEOUT)

    def _mail(self, event: Event, text: str, recipients: Sequence[str]) -> dict[str, int]:
        """Send one message, and return the server's code for each recipient who did not get it."""
        message = EmailMessage()
        message["Subject"] = " ".join(event.title.split())
        message["From"], message["To"], message["Date"] = self._sender, ", ".join(self._email), formatdate()
        message["Message-ID"] = f"<{event.key}@mdh.invalid>"
        message.set_content(text)
        url = _server_url(str(secrets.resolve(self._smtp)))
        try:
            with _connect(url.scheme, str(url.hostname), url.port or 0) as server:
                if url.username:
                    if url.scheme == "smtp":
                        server.starttls(context=ssl.create_default_context())
                    server.login(unquote(url.username), unquote(url.password or ""))
                refused = server.send_message(message, to_addrs=recipients)
            return {to: code for to, (code, _) in refused.items()}
        except smtplib.SMTPRecipientsRefused as error:
            # A server that closes the connection has not been asked about the later recipients.
            return {to: error.recipients.get(to, (421,))[0] for to in recipients}
        except (OSError, ValueError) as error:
            fault = type(error).__name__
        raise Unavailable(f"The mail server {url.hostname} did not take the alert ({fault}). Check smtp=.")


def _unsent(storage: Storage, channel: str, keys: Collection[str]) -> list[str]:
    with storage.catalog.reading() as db:
        done = alerts.already_sent(db, channel, keys)
    return [key for key in keys if key not in done]


def _mark_sent(storage: Storage, channels: Sequence[str], key: str) -> None:
    with storage.catalog.writing() as db:
        for channel in channels:
            alerts.mark_sent(db, channel, key)


def _server_url(given: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(given)
        # After a bare '/', '?' or '#' in a password, a piece of the login would be taken for the host.
        if url.scheme in ("smtp", "smtps") and url.hostname and given.count("@") == url.netloc.count("@"):
            return url
    raise UsageError(
        "smtp= must be a URL such as smtp://user:password@host:587, "
        "with any '/', '?' or '#' in the password as %2F, %3F or %23."
    )


def _connect(scheme: str, host: str, port: int) -> smtplib.SMTP:
    if scheme == "smtps":
        return smtplib.SMTP_SSL(host, port, timeout=_TIMEOUT, context=ssl.create_default_context())
    return smtplib.SMTP(host, port, timeout=_TIMEOUT)
