"""The migration from file format 1 to format 2.

Format 1 stores an estimator's sample and settings, but not its estimate. The modules here compute that estimate with
the formulas and constants that wrote format 1, and return it as values of format 2. They define what those files mean,
so they must not follow changes of `estimation/` or `model_selection/`, and import nothing from either.
"""
