"""The slice search: which conjunctions of segment values explain a change. See docs/slices.md."""
