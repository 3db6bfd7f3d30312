"""From batches of rows to `Aggregates`, on threads or a Dask cluster. It does not know what the sums are for."""
