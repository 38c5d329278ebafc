"""`read`: opens a file and finds out which format it holds."""

import os
from pathlib import PurePath

import numpy as np
import scipy.sparse as sp

from numsparse.io import frostt, matrix_market
from numsparse.io.source import ByteSource, quote


def read(path: str | os.PathLike[str]) -> sp.coo_array | np.ndarray:
    """Read a Matrix Market (`.mtx`, `.ttx`) or FROSTT (`.tns`) file, plain or compressed with gzip, bzip2 or xz.

    Returns a `coo_array`, or an ndarray for a Matrix Market `array` file. Raises `FormatError`, with the file and the
    line, if the file is broken or ambiguous.
    """
    name = os.fsdecode(path)
    with open(name, "rb") as file:
        source = ByteSource(name, file)
        while (line := source.next_line()) and not line.fields:
            if matrix_market.BANNER.match(line.text):
                return matrix_market.read_matrix_market(source, line)
            if frostt.DECLARATION.match(line.text):
                return frostt.read_frostt(source, line)
        # Plain FROSTT needs its suffix, or an edge list would pass for a vector.
        if set(PurePath(name.lower()).suffixes[-3:]) & set(frostt.SUFFIXES):
            if line:
                source.put_back(line)
            return frostt.read_frostt(source, None)
        expected = f"a banner like '{matrix_market.EXAMPLE_BANNER}' (or the suffix .tns for FROSTT)"
        if line is None:
            raise source.error_at_end(f"the file ends without {expected}")
        raise line.error(f"expected {expected} before {quote(line.text.strip())}")
