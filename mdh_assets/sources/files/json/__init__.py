"""The reader of JSON and JSON Lines files.

`reader` chooses between `documents`, which reads any file with Python, and `lines`, which reads large JSON Lines files
with Arrow. What `Http` needs too is in `sources.json_records`.
"""

from mdh_assets.sources.files.json.reader import read

__all__ = ["read"]
