"""Profiles of tables, and the drift between two profiles.

Code belongs here if it describes data with statistics, or compares such descriptions. Start at `profile`, which builds
a profile by `scanning` columns or by `merging` partitions, and at `drift`, which compares two by the tests in `shifts`.
"""
