"""Column names as users give them: one or several, and in any case or spacing."""

from __future__ import annotations

import re
from collections.abc import Sequence

Names = str | Sequence[str] | None
_SPACING = re.compile(r"[\s_\-\u200b\ufeff]+")


def as_names(names: Names) -> tuple[str, ...]:
    """Arguments such as `key` take one name or several."""
    return (names,) if isinstance(names, str) else tuple(names or ())


def fold(header: str) -> str:
    """What is left of a header when case and spacing do not count."""
    return _SPACING.sub("", header.casefold())
