"""Dagster sensors and schedules, a module for each. A new one is added to a project in ../definitions.py."""
