"""``arraykit run``: starts the program, with the environment that makes each of its processes use the pool."""

import argparse
import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from arraykit.cli.run import child
from arraykit.cli.terminal import how_to_install, require_extra

_STARTUP = Path(__file__).with_name("startup")
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)


def run(args: argparse.Namespace, may_replace_process: bool) -> int:
    """Run the program, and return its exit status.

    With no report to write, this process becomes the program if it may.
    """
    words = _program(args)
    _check(args)
    command = [sys.executable, *words]
    if not (args.report or args.json):
        environment = _environment(args, None)
        if may_replace_process:
            os.execve(sys.executable, command, environment)
        return _wait_for(command, environment)[1]

    from arraykit.cli.run import report

    if args.report:
        report.check(args.report, words[0])
    with tempfile.TemporaryDirectory(prefix="arraykit-run-", ignore_cleanup_errors=True) as folder:
        process, status = _wait_for(command, _environment(args, folder))
        report.deliver(folder, process, words, status, args.report, args.json)
    return status


def _program(args: argparse.Namespace) -> list[str]:
    """What follows ``python`` on the program's command line."""
    if args.module:
        return ["-m", *args.module, *args.program]
    words = args.program[args.program[:1] == ["--"] :]
    if args.module is not None or not words:
        raise ValueError("give a script, or -m and a module, as in 'arraykit run train.py --epochs 3'")
    if not os.path.exists(words[0]):
        is_python = os.path.basename(words[0]).startswith("python")
        remedy = "leave that word out" if is_python else "give a Python script, or -m and a module"
        raise ValueError(f"the script {words[0]} does not exist; {remedy}")
    return [os.path.join(os.curdir, words[0]) if words[0].startswith("-") else words[0], *words[1:]]


def _check(args: argparse.Namespace) -> None:
    if args.limit is not None:
        from arraykit.memory.limits import parse_limit

        parse_limit(args.limit, "--limit")
    if importlib.util.find_spec("cupy") is None:
        raise RuntimeError(f"the pool needs CuPy, which is not installed; run: {how_to_install('cuda13')}")
    if args.torch:
        require_extra("--torch", "torch", "torch")


def _environment(args: argparse.Namespace, folder: str | None) -> dict[str, str]:
    paths = [str(_STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
    if (root := Path(__file__).parents[3]) == Path.cwd():  # a checkout, which only the current folder made importable
        paths.append(str(root))
    settings = child.RunOptions(args.limit, args.spill, args.torch, folder)
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths), child.VARIABLE: json.dumps(settings)}


def _has_the_terminal() -> bool:
    """Whether a key such as Ctrl-C signals this process, and so the program too."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextlib.contextmanager
def _passing_signals_to(process: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, _: object) -> None:
        if number not in _FROM_KEYS or not _has_the_terminal():
            process.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _wait_for(command: list[str], environment: dict[str, str]) -> tuple[int, int]:
    """Runs the program. Returns its process id, and its exit status as a shell gives it."""
    process = subprocess.Popen(command, env=environment, close_fds=False)
    with _passing_signals_to(process):
        status = process.wait()
    return process.pid, status if status >= 0 else 128 - status
