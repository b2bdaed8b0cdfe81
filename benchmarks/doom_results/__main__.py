"""Reproduce the figures of docs/results.md, or with --bare the like for the bare Doom world.

    python benchmarks/doom_results OUT [--bare] [--jobs 2] [--page docs/results.md] [KEY=VALUE ...]

It trains and scores every run, one to a core, and writes the tables to OUT/results.md. Repeat it to go on after an
interruption. Settings, such as eval.lpips.weights=FILE, apply to every run; give a new OUT when they change.
"""

import argparse
import importlib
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
    parser.add_argument("--bare", action="store_true", help="the bare Doom world, in place of the arena")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", help="work only on the runs whose names match this pattern")
    parser.add_argument("--page", type=Path, help="also bring the tables and pictures of this page up to date")
    arguments = parser.parse_intermixed_args()
    from page import write
    from work import finish

    world = importlib.import_module("bare" if arguments.bare else "arena")
    chosen = {name: job for name, job in world.jobs().items() if re.search(arguments.only or "", name)}
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(finish, out=arguments.out, words=tuple(arguments.settings)), chosen, chosen.values()))
    write(arguments.out, world.TABLES, world.PICTURES, arguments.page)


if __name__ == "__main__":
    main()
