"""Finding a query's quotes, comments, writes and ORDER BY with sqlglot's tokenizer.

sqlglot's parser is not used, because it refuses valid syntax that it does not know. Nor is one of its dialects: the
database may be unknown when the query is declared, and a query's identity must not depend on it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar

from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType
from sqlglot.tokens import Tokenizer

_READS = {"SELECT", "WITH", "VALUES", "TABLE"}
_WRITES = {"INSERT", "UPDATE", "DELETE", "MERGE"}
_COMMENT = TokenType.RAW_STRING
_QUOTED = {TokenType.STRING, TokenType.NATIONAL_STRING, TokenType.BYTE_STRING, TokenType.HEREDOC_STRING}
# sqlglot would take {# for the start of a Jinja comment, and a control character for part of a word.
_REPLACEMENTS = {ord("#"): "?", **{code: " " for code in range(32) if code != ord("\n")}}


class _AnyDialect(Tokenizer):
    """A tokenizer for the quotes and comments that databases have in common.

    Square brackets do not quote, since `tags[:n]` holds a parameter. `#` starts no comment, since Postgres has `#>`.
    """

    QUOTES: ClassVar[list[Any]] = ["'", '"', "`"]
    IDENTIFIERS: ClassVar[list[Any]] = []
    # A doubled quote then reads as two quoted pieces side by side, which cover the same text.
    STRING_ESCAPES: ClassVar[list[str]] = []
    BYTE_STRINGS: ClassVar[list[Any]] = [("E'", "'"), ("e'", "'")]
    BYTE_STRING_ESCAPES: ClassVar[list[str]] = ["'", "\\"]
    HEREDOC_STRINGS: ClassVar[list[Any]] = ["$"]
    HEREDOC_TAG_PATTERN = re.compile(r"\w*")
    SINGLE_TOKENS: ClassVar[dict[str, TokenType]] = {**Tokenizer.SINGLE_TOKENS, "$": TokenType.DOLLAR}
    # sqlglot keeps no position for a comment, so comments are declared as strings.
    COMMENTS: ClassVar[list[Any]] = []
    RAW_STRINGS: ClassVar[list[Any]] = [("--", "\n"), ("/*", "*/")]
    KEYWORDS: ClassVar[dict[str, TokenType]] = {}


def mask(sql: str) -> str:
    """Return the query with `?` over quoted text and names, and spaces over comments. Every position is kept."""
    return _rewrite(sql, lambda text, kind: (" " if kind == _COMMENT else "?") * len(text))


def escape_colons(sql: str) -> str:
    """Return the query with a backslash before each colon that is in quotes or in a comment."""
    return _rewrite(sql, lambda text, _: text.replace(":", r"\:"))


def only_reads(masked: str) -> bool:
    """Return whether a masked query is one statement that reads.

    A second statement, SELECT INTO and a write after WITH are refused here, because not every database can roll
    them back.
    """
    tokens = _tokenize(masked)
    words = [token.text.upper() for token in tokens]
    return (
        next((word for word in words if word != "("), None) in _READS
        and ";" not in words
        # In `t.into` and `:into`, the word names a column or a parameter.
        and not any(token.text.upper() == "INTO" and masked[token.start - 1] not in ".:" for token in tokens)
        and not any(before == ")" and word in _WRITES for before, word in pairwise(words))
    )


def is_ordered(masked: str) -> bool:
    """Return whether a masked query has an ORDER BY of its own, rather than one in a subquery or a window."""
    words = [token.text.upper() for token in _tokenize(masked)]
    starts = [position for position, pair in enumerate(pairwise(words)) if pair == ("ORDER", "BY")]
    return bool(starts) and words[starts[-1] :].count("(") == words[starts[-1] :].count(")")


def _rewrite(sql: str, change: Callable[[str, TokenType], str]) -> str:
    """Return the query with `change` applied to each quoted piece and each comment."""
    pieces, end = [], 0
    for token in _tokenize(sql):
        if token.token_type in _QUOTED or token.token_type == _COMMENT:
            pieces += [sql[end : token.start], change(sql[token.start : token.end + 1], token.token_type)]
            end = token.end + 1
    return "".join([*pieces, sql[end:]])


def _tokenize(sql: str) -> list[Token]:
    # The line break closes a comment on the last line.
    sql, tokenizer = sql.translate(_REPLACEMENTS) + "\n", _AnyDialect()
    while True:
        try:
            return tokenizer.tokenize(sql)
        except TokenError:
            # A quote that never closes may be valid in the database, as in SQL Server's [it's] or MySQL's 'it\'s'.
            # It stands right after the last token, and is read again as an ordinary symbol.
            end = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
            quote = len(sql) - len(sql[end:].lstrip())
            sql = f"{sql[:quote]}?{sql[quote + 1 :]}"
