"""The history of one key in `logger.stats`."""

from __future__ import annotations

from array import array
from typing import Any, Iterable, MutableSequence, Tuple

from safelog.pickling import Picklable


class Points(Picklable, MutableSequence[Tuple[float, float]]):
    """Behaves like the hosts' list of `(t, value)`, with 16 bytes per point, not over 100."""

    def __init__(self) -> None:
        self.numbers = array("d")  # Steps and values, interleaved.

    def __len__(self) -> int:
        return len(self.numbers) // 2

    def __getitem__(self, index: Any) -> Any:
        selection = range(len(self))[index]
        if isinstance(selection, range):
            return list(map(self.__getitem__, selection))
        step, value = self.numbers[2 * selection : 2 * selection + 2]
        return int(step) if step.is_integer() else step, value

    def __setitem__(self, index: Any, value: Any) -> None:
        points = list(self)
        points[index] = value
        self._set_points(points)

    def __delitem__(self, index: Any) -> None:
        points = list(self)
        del points[index]
        self._set_points(points)

    def insert(self, index: int, point: tuple[float, float]) -> None:
        start, _, _ = slice(index, None).indices(len(self))
        self.numbers[2 * start : 2 * start] = array("d", point)

    def append(self, point: tuple[float, float]) -> None:
        self.numbers.fromlist([*point])

    def clear(self) -> None:
        del self.numbers[:]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (list, Points)) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def _set_points(self, points: Iterable[tuple[float, float]]) -> None:
        self.numbers = array("d", [number for point in points for number in point])
