"""The same passes on a Dask cluster. Workers read and exchange their own rows, and only summaries reach the client."""
