"""Parsing of a source's text into numbers, times and booleans, and casting of columns to their declared types.

`coercer` types a whole table. It calls `casting` for each column, which calls `numbers`, `times` or `booleans`.

No value changes silently. A cell that cannot be typed exactly becomes null here, and its row is then rejected. A column
that can be read in two ways raises `AmbiguousValue`, which names the option that settles it.
"""
