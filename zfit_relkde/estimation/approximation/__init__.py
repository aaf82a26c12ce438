"""Representing, refitting and evaluating the approximation of a relative kernel estimate.

`model_selection` searches for its structure. The constants in this package define what a stored model means.

Throughout, `node_integrals` are the integrals of a constant approximation against the linear-binning basis, and
`grid_values` are an approximation's values at the nodes.
"""
