"""The fixes for two shape faults that users of OpenAI baselines have reported."""

from typing import Any

import numpy as np

from safelog import InputError, arrays


class LazyFrames:
    """A frame stack whose length and items disagree with its array, as in the Atari wrappers."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.zeros((84, 84, 4), np.uint8)

    def __len__(self) -> int:
        return 4


# Feeding a policy: the same shape whether or not the observation already has a batch axis.
for observation in (LazyFrames(), [LazyFrames()]):
    print(arrays.conform(observation, (None, 84, 84, 4)).shape)
try:
    arrays.conform(np.zeros((4, 84, 84)), (None, 84, 84, 4))
except InputError as error:
    print(error)

# GAIL's expert data: episodes of unequal length, and scalar actions, as rows.
expert = np.array([np.zeros((1000, 17)), np.zeros((412, 17))], dtype=object)
print(arrays.concat(expert, flatten=True).shape)
print(arrays.concat(np.zeros((5, 100)), flatten=True).shape)
