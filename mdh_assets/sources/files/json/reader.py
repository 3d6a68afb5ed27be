"""The choice between the fast and the general way to read a JSON file."""

from __future__ import annotations

from mdh_assets.sources.files.content import FileContent, ParsedFile
from mdh_assets.sources.files.json import documents, lines


def read(file: FileContent) -> ParsedFile:
    path = file.layout.records
    if not path and (parsed := lines.read(file.text, file.place, file.decimal_mark)):
        return parsed
    return documents.read(file.text, path, file.suffix != ".json", file.place, file.decimal_mark)
