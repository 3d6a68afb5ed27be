"""Where a hub keeps things: catalog/ is its database, and parts/ its Parquet files. Nothing here checks data."""
