"""The one immutable IR that every stage reads and writes.

`expr` has the pure expressions and `stmt` the statements. Together they are structured SSA:
a variable is bound once, and there are no jumps.
"""
