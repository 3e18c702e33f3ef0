import re
from pathlib import Path


def test_the_examples_run(cupy, run_python):
    manual = (Path(__file__).parents[2] / "docs" / "memory.md").read_text()
    printed = run_python("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)))
    assert printed.count("1048576 <string>:") == 3
