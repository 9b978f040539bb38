"""The numbers that sacred stored through jsonpickle, decoded without unpickling anything."""

from __future__ import annotations

import base64
import io
import pickletools
import re
import struct
from typing import Any

import numpy as np

from safelog.errors import InputError
from safelog.validation.scalars import to_float

# Each torch storage class, as a struct code.
_STORAGES = {
    "Double": "d",
    "Float": "f",
    "Half": "e",
    "BFloat16": "H",
    "Long": "q",
    "Int": "i",
    "Short": "h",
    "Char": "b",
    "Byte": "B",
    "Bool": "?",
}
_NOT_SCALAR = "are vectors or matrices"


def decode_number(entry: Any) -> float:
    """Return the number in `entry`, or raise an error whose text follows "some entries"."""
    try:
        return _decode_entry(entry)
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise InputError("are not numbers") from None
    except struct.error:
        raise InputError("are damaged tensors") from None


def _decode_entry(entry: Any) -> float:
    if isinstance(entry, (int, float)):
        return float(entry)
    if isinstance(entry, list):
        if len(entry) != 1:
            raise InputError(_NOT_SCALAR)
        return _decode_entry(entry[0])
    if "py/id" in entry:
        raise InputError("refer to other objects by a py/id, which the sorted file can't resolve")
    if "py/reduce" not in entry:
        if isinstance(entry.get("values"), str):
            raise InputError(_NOT_SCALAR)  # Only large arrays are stored as bytes.
        (name,) = entry.keys() & {"value", "values", "py/tuple"}
        return _decode_entry(entry[name])
    function = entry["py/reduce"][0]["py/function"]
    arguments = entry["py/reduce"][1]["py/tuple"]
    if function.endswith("._rebuild_parameter"):
        return _decode_entry(arguments[0])
    if function.endswith("._rebuild_tensor_v2"):
        return _decode_tensor(*arguments[:3])
    if function.endswith("multiarray.scalar"):
        return _decode_numpy_scalar(*arguments)
    raise ValueError


def _decode_numpy_scalar(dtype: Any, data: Any) -> float:
    if "py/id" in dtype:
        return _decode_entry(dtype)
    if "py/reduce" in dtype:
        name = dtype["py/reduce"][1]["py/tuple"][0]
        is_big_endian = '">"' in str(dtype).replace("'", '"')
    else:
        name = dtype["dtype"]
        is_big_endian = False
    if not re.fullmatch(r"[<>|]?[biuf][1248]|(?:u?int|float)(?:8|16|32|64)|bool", name):
        raise ValueError
    numpy_dtype = np.dtype(name).newbyteorder(">") if is_big_endian else np.dtype(name)
    return to_float(np.frombuffer(base64.b64decode(data["py/b64"]), numpy_dtype).item())


def _decode_tensor(storage: Any, offset: int, size: Any) -> float:
    """A storage is five pickles, an 8-byte count and the elements. The fourth names the type."""
    if any(length != 1 for length in size["py/tuple"]):
        raise InputError(_NOT_SCALAR)
    if "py/id" in storage:
        return _decode_entry(storage)
    data = base64.b64decode(storage["py/reduce"][1]["py/tuple"][0]["py/b64"])
    stream = io.BytesIO(data)
    pickles = [[argument for _, argument, _ in pickletools.genops(stream)] for _ in range(5)]
    names = (re.fullmatch(r"torch[\w.]* (\w+)Storage", str(argument)) for argument in pickles[3])
    storage_type = [name[1] for name in names if name][0]  # noqa: RUF015
    element = struct.Struct("<" + _STORAGES[storage_type])
    if offset < 0:
        raise ValueError
    (number,) = element.unpack_from(data, stream.tell() + 8 + offset * element.size)
    if storage_type == "BFloat16":  # The top half of a float32.
        (number,) = struct.unpack("<f", struct.pack("<I", number << 16))
    return float(number)
