"""PDFs that are defined in terms of other PDFs.

The constructors' parameter names are keys in stored files.
"""
