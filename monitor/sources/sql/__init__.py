"""Tables and queries on any SQLAlchemy URL, read as topics with one partition."""
