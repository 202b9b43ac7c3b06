"""python -m benchmarks [SUITE ...] [--device cuda] [--threads N] [--only TEXT]"""

import argparse
from importlib import import_module

import torch
from tabulate import tabulate

from benchmarks.harness import Case, measure

# Each is a module whose cases(device) yields Cases to time, or finished rows of its own table.
SUITES = [
    "headline",
    "varied",
    "decisions",
    "toolbox",
    "sklearn_functions",
    "features",
    "launches",
    "memory",
    "traffic",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["headline"], help=f"all, or any of: {', '.join(SUITES)}")
    parser.add_argument("--device", default="cpu", type=torch.device)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    for suite in SUITES if args.suites == ["all"] else args.suites:
        cases = import_module(f"benchmarks.{suite}").cases(args.device)
        rows = [
            measure(case) if isinstance(case, Case) else case
            for case in cases
            if not isinstance(case, Case) or args.only in case.name
        ]
        print(f"\n{suite}: {args.device}, {args.threads} threads, torch {torch.__version__}\n")
        print(tabulate(rows, "keys", "github", disable_numparse=True), flush=True)


if __name__ == "__main__":
    main()
