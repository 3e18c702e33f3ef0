"""``python -m arraykit`` is the ``arraykit`` command."""

from arraykit.cli.main import console

if __name__ == "__main__":
    console()
