"""Runs first in each Python process under ``arraykit run``, and then hands over to the module that it has hidden.

That process may be another Python than ours, of any version and without arraykit. It is then left as it is.
"""

import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)  # the import that is running this expects to find a module there
        if importlib.util.find_spec("arraykit"):
            importlib.import_module("arraykit.cli.run.child").prepare()


if __name__ == "sitecustomize":
    _start()
