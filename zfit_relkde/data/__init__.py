"""Conversion of any data source to selected chunks of events, and of those to a binned or an event sample.

`sample_reader.SampleReader` is the entry point, and runs these steps:

1. `sources` finds the tables in a source, through the adapters for libraries and file formats in `readers`.
2. `blocks` reads the requested columns and evaluates formulas.
3. `chunk_stream` attaches weights and groups, and applies the cut.
4. `selection` maps the events into the region.
5. `binned_sample`, `event_sample` or `sketch` accumulates them.
"""
