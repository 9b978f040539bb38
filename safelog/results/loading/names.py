"""Parsing and matching the names of runs and keys."""

from __future__ import annotations

import difflib
import re
from typing import Collection, Iterable, NamedTuple, Sequence

from safelog.errors import InputError

_DATE = r"20\d\d[-_.]?[01]\d[-_.]?[0-3]\d"
_TIME_OF_DAY = r"[0-2]\d[-_:.]?[0-5]\d(?:[-_:.]?[0-5]\d(?:[._]\d{6})?)?"
_TIME = re.compile(
    rf"[-_ ]*(?<!\d)(?:(?:{_DATE}|[A-Z][a-z]{{2}}\d\d)[-_ T/]+{_TIME_OF_DAY}|1[5-9]\d{{8}})(?!\d)"
    r"|_[0-9a-f]{8}_\d\d_\d\d_\d\d-\d\d_\d\d_\d\d$"  # TorchRL's id and time.
    r"|~[0-9a-f]{8}$"  # The id that the wandb adapter adds to a name that is taken.
)
_SEED = re.compile(r"[-_.]*seed[-_=]?(\d+)|(?:^|[-_/])s(\d+)(?=$|/)", re.IGNORECASE)
_RUN_NUMBER = re.compile(r"(?:^|[-_/])run[-_]?(\d{1,4})(?=$|/)", re.IGNORECASE)
_BARE_NUMBER = re.compile(r"(?:^|/|(?<=[A-Z][A-Z0-9]{2})_)(\d+)(?=$|/\D*$)")
_SCORE = re.compile(r"return|reward|rew_mean|EpRet|score|success|won|win_?rate", re.IGNORECASE)
_NO_SCORE = re.compile(r"std|min(?![a-z])|max|loss|error|len|var(?![a-z])|episode$", re.IGNORECASE)
_NUMBER_TYPES = {_SEED: "seed", _RUN_NUMBER: "run", _BARE_NUMBER: ""}


class SplitName(NamedTuple):
    family: str
    """The name without its number and timestamp."""
    number: str = ""
    number_type: str = ""
    """The label of the number in the name: "seed", "run" or ""."""


def split_name(name: str) -> SplitName:
    # A seed can look like a timestamp, so look for the word "seed" before removing timestamps.
    stripped = strip_timestamp(name)
    candidates = [
        (_SEED, name),
        (_SEED, stripped),
        (_RUN_NUMBER, stripped),
        (_BARE_NUMBER, stripped),
    ]
    for pattern, text in candidates:
        if matches := list(pattern.finditer(text)):
            number = "".join(filter(None, matches[-1].groups()))
            for match in reversed(matches):
                if number in match.groups():
                    text = text[: match.start()] + text[match.end() :]
            family = re.sub("/[/._-]+", "/", strip_timestamp(text)).strip("/._-")
            return SplitName(family, str(int(number)), _NUMBER_TYPES[pattern])
    return SplitName(name)


def strip_timestamp(text: str) -> str:
    return _TIME.sub("", text)


def strip_seed(text: str, seed: str) -> str:
    """Remove a mention of this seed, such as `_seed3` or `_s3`."""
    return _SEED.sub(lambda match: "" if seed in match.groups() else match[0], text)


def make_natural_key(name: str) -> list[object]:
    return [
        int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))
    ]


def find_score_keys(keys: Iterable[str]) -> list[str]:
    """Return the keys whose names look like scores, with evaluation keys first."""
    scores = [key for key in keys if _SCORE.search(key) and not _NO_SCORE.search(key)]
    return sorted(scores, key=lambda key: (not re.search("test|eval", key.lower()), len(key), key))


def format_suggestion(unknown: str, known: Collection[str]) -> str:
    """Return a suffix for an error message, with the `known` names that are close to `unknown`."""
    containing = sorted((name for name in known if unknown.lower() in name.lower()), key=len)
    close = list(dict.fromkeys(difflib.get_close_matches(unknown, sorted(known)) + containing))
    if close:
        return f"; did you mean {' or '.join(map(repr, close[:3]))}?"
    return f"; there are {', '.join(map(repr, sorted(known)[:10]))}" if known else ""


def check_names_exist(names: Iterable[str], known: Collection[str], template: str) -> None:
    """Raise InputError for the first unknown name, with the name formatted into `template`."""
    for name in names:
        if name not in known:
            raise InputError(template.format(name) + format_suggestion(name, known))


def join_names(names: Sequence[str], max_count: int, suffix: str, separator: str = ", ") -> str:
    """Join up to `max_count` names. If more exist, add `suffix`, formatted with their count."""
    text = separator.join(names[:max_count])
    if len(names) > max_count:
        text += suffix.format(len(names) - max_count)
    return text
