"""The data types that the layers exchange: records, counts, buckets, timelines and alerts."""
