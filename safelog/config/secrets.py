"""Classifying a named value as a secret or a setting."""

from __future__ import annotations

import enum
import functools
import re

MASK = "***"


class Sensitivity(enum.IntEnum):
    """Which values of a name are secrets. Each level includes the values of the lower levels."""

    NONE = 0
    RANDOM_STRINGS = 1
    """`vendor_key="9fK2mQ7xLp4Rt8Vw1Zy3"`, but not `obs_key="camera1"`."""
    NON_WORDS = 2
    """`judge_token="hunter2"`, but not `goal_token="left"`."""
    STRINGS = 3
    """Every string but a tokenizer's special token."""
    STRINGS_AND_INTEGERS = 4


_SERVICES = (
    "anthropic|aws|azure|claude|cohere|comet|deepseek|discord|gemini|github|gitlab|google|groq|hf"
    "|hub|hugging ?face|kaggle|mistral|mlflow|neptune|openai|openrouter|pushover|replicate|slack"
    "|telegram|together|wandb"
)
_ACCOUNTS = (
    "admin|auth|db|e?mail|ftp|login|mongo(?:db)?|mysql|pg|postgres|proxy|redis|root|smtp|ssh|user"
)
_DESCRIPTORS = (
    "budget|count|dim|dir|env|field|file|format|header name|ids?|index|len|length|limit|method"
    "|mode|name|path|policy|prompt|size|template|type|var|variable"
)
# The first pattern that is found in a name's lower-case words gives its sensitivity.
_NAME_RULES = [
    (re.compile(pattern), sensitivity)
    for pattern, sensitivity in (
        (rf" (?:{_DESCRIPTORS})$", Sensitivity.NONE),  # The value describes or locates a secret.
        (
            r"\b(?:bos|eos|eot|pad|padding|unk|sep|cls|mask|start|end|stop|special|image|action"
            r"|next|unique) ?tokens?$|\b(?:forward|backward|render) pass$",
            Sensitivity.NONE,
        ),
        (r"^(?:num|n|max|min) ", Sensitivity.RANDOM_STRINGS),
        (
            rf"password|passwd|passphrase| pwd?$|^pass$|\b(?:{_ACCOUNTS}) ?pass\b",
            Sensitivity.STRINGS_AND_INTEGERS,
        ),
        (
            rf"(?:api|access|secret|private|auth) ?(?:key|token)s?\b|\btokens? (?:{_SERVICES})\b"
            rf"|\b(?:{_SERVICES}|account|app|client|service) ?(?:key|token)s?\b"
            rf"|\b(?:{_SERVICES}) (?:user key|pat|sas)\b|\bsentry ?dsn$|\bjwt$|^bearer$"
            r"|(?:license|signing|encryption|subscription|ssh) ?keys?\b"
            r"|(?:bearer|bot|jwt|oauth|refresh|sas|session) ?tokens?\b|^token$"
            r"|(?:secrets?|credentials?|\b(?:auth|authorization|cookie|creds)"
            r"|webhooks?(?: ur[li])?)$",
            Sensitivity.STRINGS,
        ),
        (r"(?:token|\bpass|\bbearer)$|\b(?:secrets?|credentials?|creds)\b", Sensitivity.NON_WORDS),
        (r"keys?$|\b(?:key|tokens?|auth|pat|sas|sig|signature)\b", Sensitivity.RANDOM_STRINGS),
    )
]
_DESCRIPTOR_NAME = re.compile(rf"\b(?:{_DESCRIPTORS})$")
_WORD_BREAK = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z0-9])(?=[A-Z])")
_NEUTRAL_SUFFIX = re.compile(r"(?: ?\d{1,9}| (?:str|string|value)){1,3}$")
_SPECIAL_TOKEN = re.compile(r"<[^\s>]{1,30}>|\[[A-Z_]{1,30}\]")
_RANDOM = re.compile(r"(?=[A-Za-z]{0,19}\d)[A-Za-z0-9]{20}")
_NON_WORD = re.compile(r"(?=\d{0,5}[A-Za-z])(?=[A-Za-z]{0,15}\d)[A-Za-z0-9]{6}|[A-Za-z0-9]{16}")


@functools.lru_cache(maxsize=4096)
def get_sensitivity(name: str) -> Sensitivity:
    """Classify `name`. A dotted name inherits from its parents, as a nested entry does."""
    *parents, _ = name.split(".")
    inherited = max(map(_match_name_rules, parents), default=Sensitivity.NONE)
    return max(_match_name_rules(name), min(inherited, Sensitivity.STRINGS))


def is_secret(sensitivity: Sensitivity, value: object) -> bool:
    """Whether the scalar `value` is a secret under a name of the given `sensitivity`."""
    if not isinstance(value, str):
        return type(value) is int and sensitivity == Sensitivity.STRINGS_AND_INTEGERS
    if sensitivity == Sensitivity.NONE or value in ("", "???"):
        return False
    if sensitivity == Sensitivity.STRINGS_AND_INTEGERS:
        return True
    if _SPECIAL_TOKEN.fullmatch(value):
        return False
    if sensitivity == Sensitivity.RANDOM_STRINGS:
        return bool(_RANDOM.search(value))
    return sensitivity == Sensitivity.STRINGS or has_non_word(value)


def is_descriptor(name: object, value: object) -> bool:
    """Whether an entry is a setting, such as `env="CartPole-v1"`, even below a secret's name."""
    return bool(_DESCRIPTOR_NAME.search(_to_words(str(name)))) and not _RANDOM.search(str(value))


def has_non_word(text: str) -> bool:
    """Whether `text` has 6 adjacent letters and digits of both classes, or 16 of either."""
    return bool(_NON_WORD.search(text))


def _to_words(name: str) -> str:
    return _NEUTRAL_SUFFIX.sub("", _WORD_BREAK.sub(" ", name).strip().lower())


def _match_name_rules(name: str) -> Sensitivity:
    words = _to_words(name)
    matches = (sensitivity for pattern, sensitivity in _NAME_RULES if pattern.search(words))
    return next(matches, Sensitivity.NONE)
