"""setuptools' build backend, which also compiles the usual CPU code into a wheel. An editable install does not."""

import configparser
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403, the hooks that stay as they are
from setuptools.command.build_py import build_py


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """Compiling imports arraykit, and so needs what that needs."""
    (configuration := configparser.ConfigParser()).read("setup.cfg")
    needed = configuration["options"]["install_requires"].strip().splitlines()
    return build_meta.get_requires_for_build_wheel(config_settings) + needed


class BuildPy(build_py):
    def run(self) -> None:
        if self.editable_mode:
            return super().run()
        # Files of an earlier build would be shipped, and would change the digest that the code is stored under.
        shutil.rmtree(Path(self.build_lib, "arraykit"), ignore_errors=True)
        super().run()
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        subprocess.run([sys.executable, "-m", "arraykit.prebuild"], cwd=self.build_lib, env=environment, check=True)
