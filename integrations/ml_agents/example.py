"""The fixes for two faults that users of ML-Agents' trainers have reported."""

import numpy as np

from safelog import Aggregator, InputError, arrays

# One item of a different shape in a buffer: numpy's error names neither the field nor the item.
buffer = {"actions": [np.zeros(1)] * 64, "masks": [1.0] * 64}
buffer["actions"][40] = np.zeros((1, 129))
try:
    arrays.stack(buffer)
except InputError as error:
    print(error)

# A summary before any episode has finished: the reward is omitted, not NaN or 0.
summary = Aggregator()
summary.add({"entropy": np.float32(1.5)})
print(summary.pop())
