"""Erasure of one person from all history. Start with erase.py.

reader.py, search.py and sources.py find the rows, plan.py reports them, and rewrite.py removes them. leftovers.py finds
the value in other columns and in their names, with strays.py and quotes.py. guard.py stops the runs that an erasure
overtakes, and screen.py keeps the person out of later ones.
"""
