"""Adapters for the supported libraries and file formats: data frames, arrays, histograms, ROOT, Parquet and dask."""
