"""The worker loop, and the launchers that run it on a thread, in processes or on Dask."""
