"""The reader of CSV, TSV and other delimited text.

`reader` leads: `dialect` finds the separator and the quotes, `cells` parses with Arrow, `rows` parses with Python where
a line has to be named, and `ragged` deals with rows of the wrong width.
"""

from mdh_assets.sources.files.csv.reader import read

__all__ = ["read"]
