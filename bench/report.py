"""Measure numsparse, and write the figures of the manual and the README."""

from __future__ import annotations

import argparse
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numba

from bench import sections
from bench.cases import PACKED, cases_of
from bench.data import STAND_INS, Data
from bench.measure import Case, Settings, on_threads, seconds_once
from bench.peers import PEERS
from bench.publish import DOCS, machine, publish, with_part

PAGE, README = DOCS / "performance.md", DOCS.parent / "README.md"


class Section(NamedTuple):
    """How a table is measured, and on which cases. One that has a page of its own is its "measurements" there."""

    measure: Callable[[list[Case], Settings], sections.Findings]
    cases: list[Case]
    own_page: Path | None = None


SECTIONS = {
    "race": Section(sections.race, cases_of("race")),
    "everyday": Section(sections.everyday, cases_of("everyday")),
    "semirings": Section(sections.semirings, cases_of("semirings")),
    "functions": Section(sections.functions, cases_of("functions")),
    "packing": Section(sections.packing, [case for case in cases_of("race") if case.title == PACKED]),
    "float32": Section(sections.float32, cases_of("float32")),
    "contention": Section(sections.contention, cases_of("contention")),
    "solvers": Section(sections.solvers, cases_of("operators", "solvers")),
    "formulas": Section(sections.formulas, cases_of("formulas")),
    "programs": Section(sections.programs, cases_of("programs")),
    "training": Section(sections.training, cases_of("training")),
    "peers": Section(sections.peers, cases_of("race")),
    "bandwidth": Section(sections.bandwidth, cases_of("bandwidth")),
    "scaling": Section(sections.scaling, cases_of("scaling")),
    "startup": Section(sections.startup, cases_of("race")),
    "auto": Section(sections.auto, cases_of("race")),
    "files": Section(sections.jobs, cases_of("files"), DOCS / "files.md"),
    "jobs": Section(sections.jobs, cases_of("jobs"), DOCS / "recipes.md"),
    "convolution": Section(sections.convolution, cases_of("convolution"), DOCS / "convolution.md"),
}


def new_parser(name: str, about: str) -> argparse.ArgumentParser:
    """The options that all commands share."""
    parser = argparse.ArgumentParser(f"python -m bench.{name}", description=about)
    add = parser.add_argument
    add("--data", type=Path, metavar="FOLDER", help="holds matrices/, tensors/ and images/; else data is generated")
    add("--threads", type=int, default=numba.config.NUMBA_NUM_THREADS, help="default: %(default)s")
    add("--quick", action="store_true", help="a smoke test, on small data")
    parser.set_defaults(page=None, side=Data.side)
    return parser


def write(name: str, found: sections.Findings, settings: Settings, page: Path | None, other_pages: bool) -> None:
    """Rewrite one section's parts of the performance `page` and of other pages, and nothing else."""
    command = f"python -m bench.report --{name}{' --data FOLDER' * bool(settings.data.folder)}"
    text = f"{found.text}\nFrom `{command}{' --quick' * settings.quick}` on {machine(settings.threads)}\n"
    own_page = SECTIONS[name].own_page
    if page and not own_page:
        publish(page, name, text)
        publish(page, f"{name} losses", "".join(f"- {loss}\n" for loss in found.losses))
        if found.chart:
            page.with_name(sections.CHART).write_text(found.chart + "\n")
    if other_pages and own_page:
        publish(own_page, "measurements", text)
    if other_pages and found.headline and f"<!-- {name} begin -->" in README.read_text(encoding="utf-8"):
        publish(README, name, found.headline)


def run(parser: argparse.ArgumentParser, options: argparse.Namespace, chosen: Mapping[str, list[Case]]) -> int:
    """Measure the chosen cases of some sections, and publish the sections that are whole. Gives the exit status."""
    page, folder = options.page or (None if options.quick else PAGE), options.data and options.data.resolve()
    # The other pages speak of real data, at full size.
    is_real = bool(folder) and not options.quick and not options.page and options.side == Data.side
    failed = []
    if not 1 <= options.threads <= numba.config.NUMBA_NUM_THREADS:
        parser.error(f"--threads must be from 1 to {numba.config.NUMBA_NUM_THREADS}")
    if folder and not folder.is_dir():
        parser.error(f"{options.data} is not a folder")
    with tempfile.TemporaryDirectory(prefix="numsparse-report-") as scratch, on_threads(options.threads):
        data = Data(folder, Path(scratch), 10 if options.quick else 1, options.side)
        settings = Settings(data, options.threads, options.quick)
        try:  # now, and not after minutes of measuring
            for name, cases in chosen.items():
                for source in (case.source for case in cases if folder and case.source in STAND_INS):
                    data.path_of(source)
                for part in (name, f"{name} losses") if page and not SECTIONS[name].own_page else ():
                    with_part(page, part, "")
        except (OSError, ValueError) as error:
            parser.error(str(error))
        for name, cases in chosen.items():
            print(f"\n## {name}\n", flush=True)
            last = {case.title: case for case in cases}.values()
            kept = [case for case in cases if not options.quick or case in last or case.source not in STAND_INS]
            try:
                found, seconds = seconds_once(SECTIONS[name].measure, kept, settings)
            except Exception:
                traceback.print_exc()  # the other sections are still worth having
                failed.append(name)
                continue
            remarks = [line for line in found.text.splitlines() if line and line[0] not in "|!"]
            print("", *remarks, *(f"- {loss}" for loss in found.losses), f"({name} took {seconds:.0f} s)", sep="\n")
            if cases == SECTIONS[name].cases:
                write(name, found, settings, page, is_real)
    if failed:
        print(f"failed, and left as they were: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def main() -> int:
    parser = new_parser("report", __doc__)
    parser.set_defaults(threads=min(2, numba.config.NUMBA_NUM_THREADS))
    parser.add_argument("--page", type=Path, help="write this copy of docs/performance.md alone, even with --quick")
    about = "With none named, all run but --jobs and --convolution, and those that need a library that is missing."
    group = parser.add_argument_group("sections", about)
    for name, section in SECTIONS.items():
        group.add_argument(f"--{name}", action="store_true", help=section.measure.__doc__)
    options = parser.parse_args()
    names = [name for name in SECTIONS if getattr(options, name)]
    if not names:
        names = [name for name in SECTIONS if name not in ("jobs", "convolution")]
        if missing := [name for name, peer in PEERS.items() if not peer.versions()]:
            print(f"The peers section is left as it is. Not installed: {', '.join(missing)}.")
            names.remove("peers")
        if "torch.sparse" in missing:
            print("So is the training section, which needs torch.")
            names.remove("training")
    return run(parser, options, {name: SECTIONS[name].cases for name in names})


if __name__ == "__main__":
    sys.exit(main())
