"""Estimates that keep their events and sum over them at each point of evaluation."""
