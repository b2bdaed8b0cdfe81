"""Reproduce the figures of docs/results.md.

    python benchmarks/doom_results OUT [--jobs 2] [--page docs/results.md] [KEY=VALUE ...]

It trains and scores every run, one to a core, and writes the tables to OUT/results.md. Repeat it to go on after an
interruption. Settings, such as eval.lpips.weights=FILE, apply to every run; give a new OUT when they change.
"""

import argparse
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")  # before torch is imported, which obeys MKL's first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", help="work only on the runs whose names match this pattern")
    parser.add_argument("--page", type=Path, help="also bring the tables and pictures of this page up to date")
    arguments = parser.parse_intermixed_args()
    from page import write
    from runs import runs
    from tables import PICTURES, TABLES
    from work import finish

    chosen = [run for run in runs() if re.search(arguments.only or "", run.name)]
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(finish, out=arguments.out, words=tuple(arguments.settings)), chosen))
    write(arguments.out, TABLES, PICTURES, arguments.page)


if __name__ == "__main__":
    main()
