"""Parquet, fingerprints, atomic writes and history."""
