"""Decodes raw records into typed columns and rejects.

The reader of each format extracts the mapped fields into a `Table` of raw columns. A `Mapping` then
validates and converts them by one input's settings, identically for Kafka and for files.
"""
