"""Judging what was read from a training host."""
