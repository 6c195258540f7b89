"""The write path: runs the join against the database, with cached shards and periodic sweeps."""
