"""What a retrain can set off: a webhook or a command."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mdh_assets.automation import webhook
from mdh_assets.core.errors import StepError, UsageError

Payload = Mapping[str, Any]
_PLACEHOLDER = re.compile(r"\{(ref|digest|reason|model|idempotency_key)\}")
# Linux refuses to start a process with an environment variable of 128 KiB.
_LONGEST_VARIABLE = 100_000


class Webhook:
    """A retrain action that POSTs the payload as JSON, with an Idempotency-Key header.

    Args:
        url: Where to send it. It may be a `dagster.EnvVar`.
        headers: Further headers, whose values may be `dagster.EnvVar`s.
        timeout: How many seconds to wait for the answer.
    """

    def __init__(self, url: str, *, headers: Mapping[str, str] | None = None, timeout: float = 30) -> None:
        self._url, self._headers, self._timeout = url, dict(headers or {}), timeout

    def deliver(self, payload: Payload) -> None:
        """Send the payload, and raise unless the answer is 2xx.

        :meta private:
        """
        headers = self._headers | {"Idempotency-Key": payload["idempotency_key"]}
        webhook.post(self._url, payload, headers, self._timeout)


class Command:
    """A retrain action that runs a program, with no shell.

    Args:
        arguments: The program and its arguments. They may hold `{ref}`, `{digest}`, `{reason}`, `{model}` and
            `{idempotency_key}`, and the argument `{files}` becomes one argument for each file. If none does, the ref
            is added as the last argument.
        timeout: After how many seconds to stop the program.
    """

    def __init__(self, arguments: Sequence[str | os.PathLike[str]], *, timeout: float | None = None) -> None:
        if isinstance(arguments, str) or not arguments:
            raise UsageError(
                'Command takes a list, as in Command(["python", "train.py", "{ref}"]). No shell splits it.'
            )
        self._arguments, self._timeout = [os.fspath(argument) for argument in arguments], timeout
        if not any(_PLACEHOLDER.search(argument) or argument == "{files}" for argument in self._arguments):
            self._arguments.append("{ref}")

    def deliver(self, payload: Payload) -> None:
        """Run the program, and raise unless it exits 0.

        :meta private:
        """
        arguments: list[str] = []
        for argument in self._arguments:
            filled = _PLACEHOLDER.sub(lambda found: payload[found[1]], argument)
            arguments += payload["files"] if argument == "{files}" else [filled]
        spelt = {name: value if isinstance(value, str) else json.dumps(value) for name, value in payload.items()}
        environment = {f"MDH_{name.upper()}": text for name, text in spelt.items() if len(text) < _LONGEST_VARIABLE}
        program = Path(arguments[0]).name
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(payload, file)
            file.flush()
            settings = os.environ | environment | {"MDH_PAYLOAD": file.name}
            try:
                status = subprocess.run(
                    arguments, env=settings, stdin=subprocess.DEVNULL, timeout=self._timeout, check=False
                ).returncode
            except subprocess.TimeoutExpired:
                raise StepError(f"The command {program} was stopped after its timeout of {self._timeout} s.") from None
            except OSError as error:
                raise StepError(f"The command {program} could not start: {error.strerror}.") from None
        if status:
            raise StepError(f"The command {program} exited with status {status}.")
