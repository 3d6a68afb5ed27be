"""Column names as users give them: one or several, and in any case or spacing."""

from __future__ import annotations

import re
from collections.abc import Sequence

Names = str | Sequence[str] | None
_SPACING = re.compile(r"[\s_\-\u200b\ufeff]+")


def as_names(names: Names) -> tuple[str, ...]:
    """Return as a tuple an argument, such as `key`, that takes one name or several."""
    return (names,) if isinstance(names, str) else tuple(names or ())


def fold(header: str) -> str:
    """Return a header without its case and spacing, so that `Order ID` and `order_id` compare equal."""
    return _SPACING.sub("", header.casefold())
