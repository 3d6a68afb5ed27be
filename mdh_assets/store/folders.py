"""Makes the folder that holds a hub's files, so that git leaves those files out."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from mdh_assets.core.errors import UsageError

_REASON = "# MetaDataHub keeps rows here, which do not belong in git."


def make_folder(folder: Path, *own: str) -> None:
    """Make a folder for a hub's files, with a .gitignore for the names in `own`, or else for everything in it.

    The folder may be a project's own, so a .gitignore that is there already only gains the lines that it lacks.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"A hub cannot be made at {folder}: {error.strerror}. Set MDH_HOME to a writable folder."
        ) from None
    file = folder / ".gitignore"
    with suppress(OSError):
        present = file.read_text(errors="replace").splitlines() if file.exists() else []
        wanted = [f"/{name}" for name in own] or ["*"]
        if "*" not in present and (lines := [line for line in wanted if line not in present]):
            with file.open("a") as text:
                text.write("\n".join([*[""] * bool(present), _REASON, *lines, ""]))
