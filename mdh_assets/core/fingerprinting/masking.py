"""Keeps secrets out of a fingerprint, since a short password can be found from its hash by trying.

`core.secrets` hides more, as it masks one checked URL for people to read. Here the text may be anything, and whatever
is hidden is an edit that goes unseen, so an option such as `?sort_key=id` must stay.
"""

from __future__ import annotations

import re

MASK = "***"
_WORDS = (
    r"pass(?:word|wd|phrase)|pwd|secret|credentials?|authorization|cookie|(?:api|access|private|secret)[-_]?key"
    # The special tokens of a tokenizer are no secrets.
    r"|(?<![a-z])(?:auth|pass)|(?<!pad_|unk_|bos_|eos_|sep_|cls_)(?<!mask_)token"
)
_NAME = re.compile(rf"(?:{_WORDS})$", re.IGNORECASE)
_SETTING = re.compile(rf"((?:{_WORDS}|[?&](?:key|sig|signature))=)[^&;\s]+", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)(?:[^/\s:@]*:\S*|[^/\s]*)@")
_BEARER = re.compile(r"^(Bearer|Basic) \S+$")


def names_a_secret(name: object) -> bool:
    """Return whether a variable, an argument or a key is named like a secret, as `DB_PASSWORD` is."""
    return isinstance(name, str) and _NAME.search(name) is not None


def masked(text: str) -> str:
    """Return the text without the login of a URL, a bearer token, or a setting such as `password=...`."""
    if "://" in text:
        text = _LOGIN.sub("", text)
    if "=" in text:
        text = _SETTING.sub(rf"\1{MASK}", text)
    return _BEARER.sub(MASK, text)
