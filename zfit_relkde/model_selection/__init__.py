"""The search for the grid, approximation and bandwidth that a user leaves unspecified.

`pipeline` runs the stages in order, `candidates` holds the models that compete, and `config` their constants. A known
resolution is passed as `min_widths`: one standard deviation per axis, as a fraction of its range.
"""
