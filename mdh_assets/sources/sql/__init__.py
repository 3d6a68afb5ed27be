"""The `Sql` source, which reads the result of a query on the user's database.

`source` leads. `query` and `syntax` check the query's text, `database` and `postgres` run it, and `columns` turns the
driver's values into Arrow. `cursor` and `rows` work out which rows are new.
"""
