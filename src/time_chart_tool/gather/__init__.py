"""Cross-rank work spread over Dask."""
