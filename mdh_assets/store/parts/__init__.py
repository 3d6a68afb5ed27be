"""The Parquet files that hold rows: how a table is split into them, and how they are written and read."""
