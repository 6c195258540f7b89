"""Reads CSV, JSON Lines and Parquet files in blocks."""
