"""Many recordings in one command: `replay --output-dir` and `evaluate`, on this machine or on a Dask cluster."""
