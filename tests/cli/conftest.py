import json
from typing import NamedTuple

import pytest

from arraykit.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs the command in this process, in the test's own folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as exit:
            status = exit.code
        return Outcome(status, *self._capsys.readouterr())

    def json(self, *words, status=0):
        outcome = self(*words, "--json")
        assert outcome.status == status, outcome.err
        return json.loads(outcome.out, parse_constant=pytest.fail)

    def refusal(self, *words):
        """The one line that a mistake gets."""
        status, out, err = self(*words)
        assert (status, out, err.count("\n")) == (2, "", 1), err
        return err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def shrink_blocks(monkeypatch):
    """A call that makes arrays of a few kilobytes as large ones are: of many blocks, in parts, dealt to all threads."""

    def shrink(block=600, part=2400, whole=2000):
        for name, value in {"BLOCK_BYTES": block, "PART_BYTES": part, "WHOLE_BYTES": whole}.items():
            monkeypatch.setattr(f"arraykit.cli.inputs.blocks.{name}", value)

    return shrink
