"""The example pipelines. Replace this file, or set MDH_PROJECT to a folder with a definitions.py of your own."""

from mdh_assets.examples.definitions import defs

__all__ = ["defs"]
