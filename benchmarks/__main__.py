"""Runs the cases in ``benchmarks/cases``: each is a module with ``run(options)``, which yields results."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

from benchmarks import cases
from benchmarks.harness import Options, Result, Unavailable


def line(result: Result) -> str:
    target = ""
    if result.met is not None:
        bound = f">= {result.at_least:g}" if result.at_least is not None else f"<= {result.at_most:g}"
        target = f"{bound} {'met' if result.met else 'MISSED'}"
    return f"| {result.job} | {result.measure} | {result.value:.3g} | {target} | {result.detail} |"


def main() -> int:
    names = [module.name for module in pkgutil.iter_modules(cases.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="arraykit beside its peers.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--data", type=Path, help="a folder of JPEGs in class folders, to use as they are")
    parser.add_argument("--traces", type=Path, help="a folder of allocation traces")
    parser.add_argument("--quick", action="store_true", help="small sizes: only checks that the cases run")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(names):
        parser.error(f"no case is called {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    options = Options(arguments.data, arguments.traces, arguments.quick)

    print("| Job | Measure | Value | Target | Detail |\n|---|---|---|---|---|")
    for name in arguments.cases or names:
        try:
            for result in importlib.import_module(f"{cases.__name__}.{name}").run(options):
                print(line(result), flush=True)
        except Unavailable as reason:
            print(f"| {name} | not run | | | {reason} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
