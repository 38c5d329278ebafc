"""A kernel on Dask arrays. This package imports Dask, so it is loaded only when a call meets one."""

from numsparse.dask.call import call_in_blocks

__all__ = ["call_in_blocks"]
