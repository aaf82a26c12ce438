"""The public phase spaces. Each wraps a `Region`, and imports zfit only when a zfit object is requested."""
