"""Arguments that keep all their digits, although a pipeline file stores numbers as float32."""

from typing import Any, ClassVar

import numpy as np

from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Bearing, Declaration, argument

_DOUBLES = checks.many(checks.real(rounded=False))


class Precise(Declaration):
    """An operator whose numbers may meet float64 data, such as a mean of 2459000.55.

    The arguments named in ``precise`` are rounded to float32 like any others. If that changes one, its digits are also
    kept as text, and ``exact`` gives them back.
    """

    precise: ClassVar[tuple[str, ...]]

    digits: tuple[str, ...] = argument(checks.many(checks.TEXT), (), public=False, bearing=Bearing.RESULTS)
    """The exact values of the arguments that rounding changed, each as a text such as ``"mean=0.1 0.2"``."""

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        if "digits" not in given:
            numbers = {
                name: _DOUBLES.convert(given[name]) for name in self.precise if name in given and self._rounded(name)
            }
            vars(self)["digits"] = tuple(
                f"{name}={' '.join(map(repr, values))}"
                for name, values in numbers.items()
                if values != self._rounded(name)
            )

    def _rounded(self, name: str) -> tuple[float, ...]:
        """Returns the argument's float32 numbers. An argument that varies by sample, or is None, has none."""
        value = getattr(self, name)
        return value if isinstance(value, tuple) else (value,) if isinstance(value, float) else ()

    def exact(self, name: str) -> Any:
        """Returns the argument ``name`` with all the digits that it was given."""
        value = getattr(self, name)
        for owner, _, text in (each.partition("=") for each in self.digits):
            numbers = tuple(map(float, text.split()))
            if owner == name and tuple(np.array(numbers, np.float32).tolist()) == self._rounded(name):
                return numbers if isinstance(value, tuple) else numbers[0]
        return value
