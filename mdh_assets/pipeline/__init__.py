"""A pipeline: declaration.py is what a user writes, and runner.py drives its rows from the source to `latest`."""
