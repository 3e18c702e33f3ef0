"""A bounded summary of one device's memory over a run: a curve, and who owned the peak."""

from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

_POINTS = 2000  # a curve has up to twice as many
_OWNERS = 50


class Point(NamedTuple):
    """One point of the curve: the bytes during some events, the last of which is event ``events``, at ``seconds``."""

    events: int
    seconds: float
    least_live: int
    most_live: int
    reserved: int
    spilled: int

    def joined(self, later: "Point") -> "Point":
        return later._replace(
            least_live=min(self.least_live, later.least_live),
            most_live=max(self.most_live, later.most_live),
            reserved=max(self.reserved, later.reserved),
            spilled=max(self.spilled, later.spilled),
        )


class Owner(NamedTuple):
    """What one origin had live at the peak."""

    origin: str
    """A stack as a trace has it, or empty if it is not known."""
    nbytes: int
    blocks: int


class Summary(NamedTuple):
    """A timeline's result, as plain data that can go through JSON."""

    requests: int
    final_live: int
    points: list[Point]
    owners: list[Owner]
    """The origins that had memory live at the peak, largest first."""

    @classmethod
    def from_json(cls, values: list[Any]) -> "Summary":
        requests, final_live, points, owners = values
        return cls(requests, final_live, [Point(*each) for each in points], [Owner(*each) for each in owners])

    @property
    def peak_live(self) -> int:
        return max(point.most_live for point in self.points)

    @property
    def peak_reserved(self) -> int:
        return max(point.reserved for point in self.points)

    @property
    def peak_spilled(self) -> int:
        return max(point.spilled for point in self.points)


class Timeline:
    """Builds a ``Summary`` from allocations and frees, in constant time for each.

    Its own memory grows with the live blocks and the origins, but not with the length of the run.
    """

    def __init__(self) -> None:
        self.live = 0
        self.events = 0
        self._requests = 0
        self.peak = 0
        self._blocks: dict[Hashable, tuple[int, str]] = {}
        self._points: list[Point] = []
        self._stride = 1
        self._seconds = 0.0
        # By origin: what was live at the peak, and what has changed since.
        self._peak_bytes: Counter[str] = Counter()
        self._peak_blocks: Counter[str] = Counter()
        self._later_bytes: Counter[str] = Counter()
        self._later_blocks: Counter[str] = Counter()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._blocks

    def allocate(self, key: Hashable, nbytes: int, origin: str, seconds: float, reserved: int, spilled: int) -> None:
        self._blocks[key] = nbytes, origin
        self._requests += 1
        self._change(nbytes, 1, origin, seconds, reserved, spilled)

    def free(self, key: Hashable, seconds: float, reserved: int, spilled: int) -> None:
        """Does nothing for a block that is not live."""
        if block := self._blocks.pop(key, None):
            self._change(-block[0], -1, block[1], seconds, reserved, spilled)

    def summary(self) -> Summary:
        largest = self._peak_bytes.most_common(_OWNERS)
        owners = [Owner(origin, nbytes, self._peak_blocks[origin]) for origin, nbytes in largest if nbytes]
        return Summary(self._requests, self.live, self._points.copy(), owners)

    def _change(self, nbytes: int, blocks: int, origin: str, seconds: float, reserved: int, spilled: int) -> None:
        self.live += nbytes
        self._later_bytes[origin] += nbytes
        self._later_blocks[origin] += blocks
        if self.live > self.peak:
            self.peak = self.live
            self._peak_bytes.update(self._later_bytes)
            self._peak_blocks.update(self._later_blocks)
            self._later_bytes.clear()
            self._later_blocks.clear()

        self._seconds = max(self._seconds, seconds)  # another thread's free may be told late
        point = Point(self.events + 1, self._seconds, self.live, self.live, reserved, spilled)
        if self.events % self._stride:
            self._points[-1] = self._points[-1].joined(point)
        else:
            if len(self._points) >= 2 * _POINTS:
                self._points = list(map(Point.joined, self._points[::2], self._points[1::2]))
                self._stride *= 2
            self._points.append(point)
        self.events += 1
