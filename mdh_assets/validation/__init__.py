"""Decides whether rows are good enough: the contract checks each row, and gates check the rows as a whole.

To add a gate, write a factory in gates.py, list it in `BUILT_IN` there, and export it from `mdh_assets`.
"""
