"""`Hub`, through which users write, read, compare and maintain versions. Nothing here knows Dagster."""

from mdh_assets.hub.api import Hub

__all__ = ["Hub"]
