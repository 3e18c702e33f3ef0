"""Running a command: what is printed, and the exit status.

A command's module is imported only once the arguments are good, so help and most mistakes need no NumPy.
"""

import atexit
import gc
import importlib
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NoReturn

from arraykit.cli import arguments
from arraykit.cli.terminal import error_text
from arraykit.errors import printable

BAD_FILES, MISTAKE = 1, 2
INTERRUPTED = 128 + signal.SIGINT
_IN_ONE_FILE = ("info", "preview")  # every other command has a folder


def _module_of(command: str) -> str:
    return f"{__package__}.{command}" if command in _IN_ONE_FILE else f"{__package__}.{command}.command"


def _import_for_good(name: str) -> ModuleType:
    """Import a module, and hide its objects from the garbage collector, which would walk Numba's over and over."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here needs its threads, which spin when they start
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def main(words: Sequence[str], load: Callable[[str], ModuleType] = importlib.import_module) -> int:
    """Run a command line, and return the exit status. Help, and arguments that cannot be parsed, raise ``SystemExit``.

    ``words`` are the arguments after the program's name, and ``load`` imports the command's module.
    """
    args = arguments.parse(words)
    try:
        if args.command == "run":  # the program has its own output and status, and inherits the environment as it is
            return importlib.import_module(_module_of("run")).run(args, load is _import_for_good)
        report = load(_module_of(args.command)).run(args)
        print(json.dumps(report.data) if args.json else "\n".join(map(printable, report.lines)), flush=True)
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (OSError, ValueError, RuntimeError, MemoryError, ImportError) as error:
        print(printable(f"arraykit {args.command}: error: {error_text(error)}"), file=sys.stderr)
        return MISTAKE
    except KeyboardInterrupt:
        print(f"arraykit {args.command}: interrupted", file=sys.stderr)
        return INTERRUPTED
    return BAD_FILES if report.data.get("failures") else 0


def console() -> NoReturn:
    """Run the ``arraykit`` program: ``main``, with the settings that suit a process of its own, and then exit."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by a service's `>&-`
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.filterwarnings("ignore", module=r"PIL\.")  # they name no file, and a bad one is listed anyway
    statuses: list[int] = []
    # Registered first, so it runs last: all has been cleaned up, and only modules and LLVM are left to take apart.
    atexit.register(lambda: statuses and os._exit(statuses[0]))
    statuses.append(main(sys.argv[1:], _import_for_good))
    sys.exit(statuses[0])
