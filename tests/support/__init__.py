"""What tests share. The other folders have no `__init__.py`, which would let `dask` hide the real package."""
