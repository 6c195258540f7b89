"""Applies an input's field mapping to a `RawTable`, giving predictions, labels and rejects."""
