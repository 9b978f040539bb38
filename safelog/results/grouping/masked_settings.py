"""Matching a run whose stored config masks a setting with runs that store it unmasked."""

from __future__ import annotations

import json
from typing import Sequence

from safelog.config.secrets import MASK
from safelog.config.serialization import matches_masked_text
from safelog.errors import warn
from safelog.system.terminal import to_printable

_NEVER_MASKED = ("", "???", "null", "true", "false")


def fill_masked_settings(runs: Sequence[dict[str, str]]) -> None:
    """Replace masks in each run's settings, if exactly one other variant fits the rest of them.

    Earlier releases masked some settings, such as `num_pass`, as secrets.
    """
    variants = {json.dumps(settings, sort_keys=True): dict(settings) for settings in runs}
    for variant in variants.values():
        if not any(MASK in text for text in variant.values()):
            continue
        candidates = [other for other in variants.values() if _is_unmasked_form(variant, other)]
        if len(candidates) != 1:
            continue
        filled = {name: text for name, text in candidates[0].items() if text != variant[name]}
        listed = to_printable(", ".join(f"{name}={text}" for name, text in filled.items()))
        warn(f"assuming {listed} for the runs that store it as {MASK} and are otherwise equal")
        for settings in runs:
            if settings == variant:
                settings.update(filled)


def _is_unmasked_form(masked: dict[str, str], other: dict[str, str]) -> bool:
    if masked.keys() != other.keys():
        return False
    changed = [name for name in masked if masked[name] != other[name]]
    return bool(changed) and all(
        other[name] not in _NEVER_MASKED and matches_masked_text(masked[name], other[name])
        for name in changed
    )
