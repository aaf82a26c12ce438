"""The ratio of two weightings of the same events, as a smooth function of the variables."""
