"""Conversions from raw columns to ids, text, numbers, classes and times."""
