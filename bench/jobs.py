"""Time and peak memory of the jobs in docs/recipes.md, beside the usual SciPy way."""

import sys

from bench.cases import cases_of
from bench.report import new_parser, run

if __name__ == "__main__":
    jobs, parser = {case.title: case for case in cases_of("jobs")}, new_parser("jobs", __doc__)
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help=f"some of {', '.join(jobs)}; the page then stays as it is"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.jobs if name not in jobs]:
        parser.error(f"no such job: {', '.join(unknown)}; there are {', '.join(jobs)}")
    sys.exit(run(parser, options, {"jobs": [jobs[name] for name in options.jobs or jobs]}))
