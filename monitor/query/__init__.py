"""Read-only queries that return data. The commands, the pages and the Python API share them."""
