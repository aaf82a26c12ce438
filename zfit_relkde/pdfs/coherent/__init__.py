"""The squared sum of complex amplitudes, alone or times other densities."""
