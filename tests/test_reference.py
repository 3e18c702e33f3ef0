import runpy

from arraykit import fn
from tests.processes import ROOT


def test_the_operator_reference_is_current_and_whole(tmp_path):
    page, pipelines = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["make"](tmp_path)
    assert page == (ROOT / "docs" / "reference.md").read_text(), "run `make docs`"
    assert pipelines.keys() == {path.name for path in (ROOT / "docs" / "pictures").iterdir()}
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in fn.__all__ if f"fn.{name}" not in manual] == []
