"""MetricValidator: a call's mapping in, flat keys and checked values out."""

from __future__ import annotations

from typing import Any, Callable

from safelog.devices.pending_value import PendingValue
from safelog.errors import InputError
from safelog.formats.jsonl import RESERVED_NAMES
from safelog.system.signals import reraise_user_exception, suppress
from safelog.validation.keys import check_key, list_entries
from safelog.validation.nested import to_mean, to_numbers
from safelog.validation.policy import Policy
from safelog.validation.reporter import Reporter
from safelog.validation.scalars import FAST_READERS


class CheckedValues:
    """The result of validating one call.

    Attributes:
        values: The accepted values, by flat key.
        errors: For each refused key, the reason.
        warnings: For each key whose value or name was changed, the end of a sentence that says so.
        has_pending: Whether any value is a PendingValue.
    """

    __slots__ = ("errors", "has_pending", "values", "warnings")

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values
        self.errors: dict[str, str] = {}
        self.warnings: dict[str, str] = {}
        self.has_pending = False

    def refuse_all(self, error: InputError) -> None:
        """Refuse every key, for an error in what they share, such as the step."""
        self.errors = dict.fromkeys([*self.values, *self.errors], str(error))
        self.values = {}

    def report_to(self, reporter: Reporter, step: object = None) -> None:
        """Call this after the accepted values are written, since it can raise."""
        reporter.report_errors(self.errors, step)
        for key, message in self.warnings.items():
            reporter.warn_about_key(key, step, message)


class MetricValidator:
    """Checks keys and converts values. It keeps each key to one type of data.

    Args:
        policy: Which values are accepted.
        check_new_key: Raises InputError for a key that can't be used.
    """

    def __init__(self, policy: Policy, check_new_key: Callable[[str], None] = check_key) -> None:
        self.scalar_keys: set[str] = set()
        self.media_types: dict[str, str] = {}
        self._policy = policy
        self._check_new_key = check_new_key

    def try_convert_scalars(self, metrics: Any) -> dict[str, float] | None:
        """The fast path of `validate_scalars`: flat string keys, and numbers in CPU memory."""
        if not isinstance(metrics, dict):
            return None
        known_keys = self.scalar_keys
        values = {**metrics}
        try:
            for key, value in values.items():
                if type(value) is not float:
                    values[key] = float(FAST_READERS[type(value)](value))
                if type(key) is not str or key not in known_keys:
                    self._add_scalar_key(key)
        except Exception as error:  # `validate_scalars` converts it, or gives a descriptive error.
            reraise_user_exception(error)
            return None
        return values

    def validate_scalars(self, metrics: Any) -> CheckedValues:
        """Convert each value to a float or a PendingValue."""
        checked = CheckedValues({})
        for key, value in list_entries(metrics, checked.errors).items():
            try:
                if type(value) is not float:
                    value = self._read_scalar(key, value, checked)
                if value is not None:
                    checked.values[self._resolve_scalar_key(key, checked)] = value
                    checked.has_pending |= isinstance(value, PendingValue)
            except InputError as error:
                checked.errors[key] = str(error)
        return checked

    def validate_arrays(self, metrics: Any, read: Callable[[str, Any], Any]) -> CheckedValues:
        """Convert each entry to `read(key, value)`."""
        checked = CheckedValues({})
        for key, value in list_entries(metrics, checked.errors).items():
            try:
                array = read(key, value)
                checked.values[self._resolve_scalar_key(key, checked)] = array
            except InputError as error:
                checked.errors[key] = str(error)
        return checked

    def resolve_key(self, key: str, data_type: str, checked: CheckedValues) -> str:
        """Return the key to log under. TensorBoard shows only a key's first type of data."""
        original_key = key
        while self._policy.is_permissive and (
            key in RESERVED_NAMES or self._find_conflicting_type(key, data_type)
        ):
            key += f"/{data_type}"
            checked.warnings[original_key] = (
                f"is logged as {key!r}, since that name is used for other data"
            )
        if other_type := self._find_conflicting_type(key, data_type):
            raise InputError(
                f"this key holds {other_type} data; use another key for {data_type} data"
            )
        check_key(key)
        return key

    def _resolve_scalar_key(self, key: str, checked: CheckedValues) -> str:
        if key not in self.scalar_keys:
            key = self.resolve_key(key, "scalar", checked)
            self._add_scalar_key(key)
        return key

    def _find_conflicting_type(self, key: str, data_type: str) -> str | None:
        first_type = "scalar" if key in self.scalar_keys else self.media_types.get(key, data_type)
        if first_type == data_type or {first_type, data_type} == {"image", "video"}:
            return None
        return first_type

    def _add_scalar_key(self, key: str) -> None:
        if type(key) is not str or key in self.media_types:
            raise TypeError  # Only the fast path gets here, and it falls back.
        self._check_new_key(key)
        self.scalar_keys.add(key)

    def _read_scalar(self, key: str, value: Any, checked: CheckedValues) -> Any:
        """Return a float or a PendingValue, or None if there is nothing to log."""
        try:
            return self._policy.read_value(value)
        except InputError:
            numbers = to_numbers(_parse_number(value)) if self._policy.is_permissive else None
            if numbers is None:
                raise
        if numbers.size > 1:
            checked.warnings[key] = "is an array of several numbers, so their mean is logged"
        return to_mean(numbers) if numbers.size else None


def _parse_number(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            return [float(value)]
    return value
