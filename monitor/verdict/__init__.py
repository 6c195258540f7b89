"""Change detection and diagnosis: which alerts a model has. See docs/methods.md.

Times are hours since the epoch unless a name says otherwise, and an evaluation at `hour` reads only
what was known at that hour. Array axes are named in brackets; `class` is the actual class.
"""
