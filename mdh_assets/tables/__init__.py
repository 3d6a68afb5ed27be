"""Operations on Arrow tables that every other package shares.

Code belongs here if it needs only tables: types and widening, conversion to and from pandas, concatenation, matching of
rows, digests, and values as text. Nothing here knows of hubs, contracts or files.
"""
