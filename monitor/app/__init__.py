"""The entry points that write: the worker loop, replay and the reprocessing of rejects."""
