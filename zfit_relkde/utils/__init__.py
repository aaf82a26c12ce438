"""Argument validation, diagnostics, threads, memory, caches, progress bars and lazy imports."""
