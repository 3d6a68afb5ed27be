"""The `File` source and the formats that it reads. To add a format, start at `formats`.

`source` finds the files with `locations`, has `formats` read each one, and joins them with `joining`. Each format has
its own module or package: `csv`, `json`, `excel` and `parquet`. `headers` and `grid` find the table among the cells of
a delimited file or a sheet.
"""
