"""Files: this package's format with its schema and migrations, and the formats of other programs."""
