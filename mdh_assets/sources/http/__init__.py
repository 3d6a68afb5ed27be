"""The `Http` source, which reads JSON records from a paged API.

Each of these modules calls the next: `source`, `paging` for all pages, `client` for one page, and `exchange` for one
request. `address` holds the URL and its secrets, and `retry` decides when to try again.
"""
