"""POSTs JSON to a URL that may itself be a secret."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from mdh_assets.core import secrets
from mdh_assets.core.errors import Unavailable


def post(url: Any, body: Mapping[str, Any], headers: Mapping[str, Any], timeout: float) -> None:
    """POST the body, and raise unless the answer is 2xx.

    A redirect is not followed, so no other host gets the headers.
    """
    import requests

    address, sent = str(secrets.resolve(url)), {name: str(secrets.resolve(value)) for name, value in headers.items()}
    try:
        with requests.post(
            address, json=body, headers=sent, timeout=timeout, allow_redirects=False, stream=True
        ) as reply:
            if 200 <= reply.status_code < 300:
                return
            fault = f"answered {reply.status_code}"
    except (requests.RequestException, ValueError) as error:
        fault = f"was not reached ({type(error).__name__})"
    raise Unavailable(f"The webhook at {urlsplit(address).hostname} {fault}. Check its URL and its server.")
