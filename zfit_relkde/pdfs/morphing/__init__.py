"""The parts of morphed and interpolated PDFs: templates that can be evaluated at moving points, and smeared."""
