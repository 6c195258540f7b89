"""Parsers for each wire and file format. Each yields a `RawTable` of unvalidated columns."""
