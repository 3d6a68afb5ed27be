"""Following an API from its first page to its last, and failing if records may have been missed."""

from __future__ import annotations

import difflib
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mdh_assets.core.errors import SourceError
from mdh_assets.core.names import fold
from mdh_assets.sources import json_records
from mdh_assets.sources.http.address import with_params
from mdh_assets.sources.http.client import Client
from mdh_assets.sources.http.exchange import Reply

# requests' own parser loses a link that has ';' in its URL, two relations, or '=' in an earlier parameter.
_LINK = re.compile(r'<([^<>]*)>((?:[^,"<]|"[^"]*")*)')
_LINK_PARAM = re.compile(r';\s*([\w*-]+)\s*=\s*(?:"([^"]*)"|([^;\s]*))')
_PROMISES_MORE = re.compile(
    r"(@odata\.)?next(page|records)?(link|url|uri|href|cursor|token|offset)?|has(more|next)(pages?)?|continuationtoken"
)
_COUNTS_PAGES = re.compile(r"(total|num|nb)?pages|pagecount|lastpage")
_COUNTS_RECORDS = re.compile(r"total(count|records|results|items|elements)")
_MOST_EMPTY_PAGES = 1000
_ABSENT = object()


@dataclass(frozen=True, repr=False)
class Page:
    """A page's records, the same records as compact JSON, and the SHA-256 of that JSON."""

    records: list[dict[str, Any]]
    text: bytes
    digest: bytes


@dataclass(frozen=True)
class Paging:
    """The paging options of `Http`, whose docstring describes each of them."""

    records: str | None
    next_link: str | Literal[False] | None
    cursor: str | None
    cursor_param: str
    page_param: str | None
    first_page: int
    more: str | None
    total: str | None
    errors: Sequence[str]
    max_pages: int

    def first_url(self, url: str) -> str:
        return with_params(url, [(self.page_param, str(self.first_page))]) if self.page_param else url

    def is_only_page(self, reply: Reply) -> bool:
        """Return whether the options and the reply's headers show that no page follows."""
        return self.next_link is False or not (self.next_link or self.cursor or self.page_param or _header_link(reply))

    def pages(self, client: Client, first: tuple[Reply, Any]) -> Iterator[Page]:
        """Yield every page. `first` is the reply and the document of the first page, which the caller has fetched."""
        url, (reply, document) = self.first_url(client.address.url), first
        urls, digests, count, empty = {url}, set[bytes](), 0, 0
        for number in range(1, self.max_pages + 1):
            place = page_place(client, number)
            if number > 1:
                reply, document = client.get_page(url, place)
            page = self._to_page(client, document, place)
            if page.records and page.digest in digests:
                raise SourceError(f"{place} repeats the records of an earlier page. Check the paging options.")
            digests.add(page.digest)
            count, empty = count + len(page.records), 0 if page.records else empty + 1
            if empty > _MOST_EMPTY_PAGES:
                raise SourceError(f"{place} follows {_MOST_EMPTY_PAGES:,} empty pages, and is empty. Check the server.")
            yield page

            more = _required_value(document, "more", self.more, bool, place)
            total = _required_value(document, "total", self.total, int, place)
            if more is False or (self.page_param and more is None and total is not None and count >= total):
                next_url = None
            elif self.page_param:
                next_page = [(self.page_param, str(self.first_page + number))]
                next_url = with_params(client.address.url, next_page) if page.records else None
            elif (next_url := self._next_url(client, reply, document, place)) is None:
                self._refuse_missed_pages(document, number, count, place)
            elif self.cursor and next_url == url and not page.records:
                next_url = None  # Some servers mark the end by handing the cursor back.
            if next_url is None:
                if more:
                    raise SourceError(f"{place} says at more={self.more!r} that more follows, but leads to no page.")
                if total is not None and count != total:
                    raise SourceError(
                        f"{client.address.place} gave {count:,} records, but says that it has {total:,}. "
                        "Check the paging options. If its records changed meanwhile, run again."
                    )
                return
            if next_url in urls:
                raise SourceError(f"{place} leads back to an earlier page. Check the paging options.")
            urls.add(url := next_url)
        raise SourceError(
            f"{client.address.place} has more than the limit of {self.max_pages:,} pages. "
            "Ask for larger pages, or partition the pipeline."
        )

    def _to_page(self, client: Client, document: Any, place: str) -> Page:
        reported = [
            (path, value) for path in self.errors if (value := _value_at(document, path)) is not _ABSENT and value
        ]
        reported += [
            (flag, document) for flag in ("ok", "success") if self.errors and _value_at(document, flag) is False
        ]
        for path, value in reported:
            if path != self.records:
                raise SourceError(
                    f"{place} reports an error at {path!r}, so its records may not be whole. "
                    "If that field means no such thing, set errors=().",
                    client.excerpt(json.dumps(value, ensure_ascii=False)),
                )
        records = json_records.records_at(document, self.records, place)
        text = json.dumps(records, separators=(",", ":")).encode()
        return Page(records, text, hashlib.sha256(text).digest())

    def _next_url(self, client: Client, reply: Reply, document: Any, place: str) -> str | None:
        """Return the URL that the page's link or cursor leads to, or None if it has neither."""
        if self.next_link is False:
            return None
        path = self.cursor or self.next_link
        value = _value_at(document, path) if path else _header_link(reply)
        if value is _ABSENT or value is None or value is False or value == "":
            if path and _header_link(reply) and value is _ABSENT:
                raise SourceError(f"{place} has nothing at {path!r}, but has a Link header. Leave out that option.")
            return None
        if self.cursor and type(value) in (str, int, float):
            return with_params(client.address.url, [(self.cursor_param, str(value))])
        if not isinstance(value, str):
            raise SourceError(f"{place} has no {'cursor' if self.cursor else 'URL'} at {path!r}. Check the path.")
        return client.resolve_link(reply.url, value, place)

    def _refuse_missed_pages(self, document: Any, number: int, count: int, place: str) -> None:
        """Refuse a supposed last page if one of its fields suggests that more pages follow.

        A real last page often has no next field at all, so a forgotten or misspelt option would look like the end.
        """
        if self.next_link is False or self.total:  # With total=, the count of records is checked instead.
            return
        declared = self.cursor or self.next_link
        misspelt = declared if declared and number == 1 and _value_at(document, declared) is _ABSENT else ""
        for path, name, value in _fields(document):
            if not value or isinstance(value, list):
                continue
            if (
                (_PROMISES_MORE.fullmatch(name) and any(value.values() if isinstance(value, dict) else [value]))
                or (type(value) is int and number == 1 and _COUNTS_PAGES.fullmatch(name) and value > 1)
                or (type(value) is int and number == 1 and _COUNTS_RECORDS.fullmatch(name) and value > count)
                or (not isinstance(value, dict) and _resembles(path, misspelt))
            ):
                raise SourceError(
                    f"{place} seems to be followed by more pages, going by its field {path!r}. Say how to reach them "
                    "with next_link=, cursor= or page_param=. For one page alone, set next_link=False."
                )


def page_place(client: Client, number: int) -> str:
    """Return a page's name for messages. It goes by number, because the page's own URL may hold a key."""
    return f"{client.address.place} (page {number})"


def _header_link(reply: Reply) -> str | None:
    """Return the URL that the Link header gives for the next page, if any."""
    for url, params in _LINK.findall(reply.headers.get("Link", "")):
        for name, quoted, bare in _LINK_PARAM.findall(params):
            if name.lower() == "rel" and "next" in (quoted or bare).strip("'").lower().split():
                return str(url)
    return None


def _value_at(document: Any, path: str) -> Any:
    if not isinstance(document, dict):
        return _ABSENT
    if path in document:  # A key may have a dot of its own, as "@odata.nextLink" does.
        return document[path]
    head, dotted, rest = path.partition(".")
    return _value_at(document.get(head), rest) if dotted else _ABSENT


def _required_value(document: Any, option: str, path: str | None, kind: type[int], place: str) -> int | None:
    """Return the value at the path that an option names, or None if the option is not set."""
    if path is None:
        return None
    if type(value := _value_at(document, path)) is not kind:
        expected = "true or false" if kind is bool else "whole number"
        raise SourceError(f"{place} has no {expected} at {option}={path!r}. Check the path.")
    return bool(value) if kind is bool else int(value)


def _fields(document: Any, prefix: str = "", depth: int = 4) -> Iterator[tuple[str, str, Any]]:
    """Yield the path, the folded name and the value of each field that is outside the document's lists."""
    for name, value in document.items() if isinstance(document, dict) and depth else ():
        yield prefix + name, fold(name), value
        yield from _fields(value, f"{prefix}{name}.", depth - 1)


def _resembles(path: str, declared: str) -> bool:
    """Return whether two paths end in the same name, or in nearly the same name."""
    name, wanted = (fold(text.rpartition(".")[2]) for text in (path, declared))
    return bool(wanted) and bool(difflib.get_close_matches(name, [wanted], cutoff=0.8))
