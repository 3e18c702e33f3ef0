"""Running code in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from arraykit.stored_code import COMPILING

ROOT = Path(__file__).parents[1]


def complaints(stderr):
    """All but the notice that code is being compiled, which depends on what has run before."""
    return stderr.replace(f"{COMPILING}\n", "")


def run_command(*arguments, cwd=ROOT, quiet=False, **environment):
    """What Python prints with these arguments. It must succeed and, if ``quiet``, make no ``complaints``."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True, text=True, timeout=600,
    )  # fmt: skip
    assert result.returncode == 0 and not (quiet and complaints(result.stderr)), (
        result.stdout[-3000:] + result.stderr[-3000:]
    )
    return result.stdout


def run_python(code, **keywords):
    return run_command("-c", textwrap.dedent(code), quiet=True, **keywords)
