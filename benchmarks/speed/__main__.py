"""Speed and memory, each as a ratio within this run. Leave the machine otherwise idle.

    python benchmarks/speed [--size doom|atari|csgo] [PART ...]

Without a part, it prints the table of targets, and on a GPU runs the tests that need one first. It uses a GPU if there
is one. Otherwise it takes CPU time on one thread.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch
from parts import PARTS, SETTINGS
from work import GPU, SIZES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; targets by default")
    parser.add_argument("--size", choices=SIZES, default="csgo" if GPU else "doom")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as eval.lpips.weights")
    arguments = parser.parse_args()
    SETTINGS.extend(arguments.set)
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    if GPU and not arguments.parts:
        subprocess.run([sys.executable, "-m", "pytest", "-m", "gpu"], cwd=Path(__file__).parents[2], check=True)
    torch.set_float32_matmul_precision("high" if GPU else "highest")
    if not GPU:
        torch.set_num_threads(1)
    hardware = torch.cuda.get_device_name() if GPU else "One CPU thread"
    print(f"{hardware}, torch {torch.__version__}, size {arguments.size}")
    for name in arguments.parts or ["targets"]:
        PARTS[name](SIZES[arguments.size])


if __name__ == "__main__":
    main()
