"""The count model and the estimator of labels that have not arrived. See docs/methods.md.

Times are hours since the epoch unless a name says otherwise. In dense arrays, time is the last
axis, and a cell is indexed [actual class, stratum].
"""
