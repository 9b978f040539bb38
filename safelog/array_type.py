"""`NDArray` for annotations. Some hosts pin a numpy that has no `numpy.typing`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.typing import NDArray
else:
    from typing import Sequence as NDArray  # At run time it only needs to be generic.

__all__ = ["NDArray"]
