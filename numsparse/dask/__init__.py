"""A kernel on Dask arrays. This package imports Dask, so it is loaded only when a call meets one."""
