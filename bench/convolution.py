"""The methods for affine subscripts beside scipy.ndimage, on a sweep of random images and, with --data, real ones."""

import sys

from bench.cases import cases_of
from bench.report import new_parser, run

if __name__ == "__main__":
    parser = new_parser("convolution", __doc__)
    parser.add_argument("--side", type=int, help="of the sweep's images; the page then stays as it is")
    options = parser.parse_args()
    if options.side < 3:
        parser.error("--side must be at least 3, the side of the filter")
    cases = [case for case in cases_of("convolution") if options.data or case.source.startswith("sweep/")]
    sys.exit(run(parser, options, {"convolution": cases}))
