"""Masking secrets inside strings: those of a config, and logged text, which may be prose."""

from __future__ import annotations

import re
from typing import Iterable, Iterator

from safelog.config.secrets import MASK, Sensitivity, get_sensitivity, has_non_word, is_secret

_MIN_SECRET_LENGTH = 8
_MAX_KNOWN_SECRETS = 1000
_KNOWN_SECRETS: set[str] = set()
"""The values that were masked in this process's configs."""

# Each pattern's group `secret` is masked. A lookahead lets one match begin inside another.
_NAME_END = r"""(?:\\?["']\]?|\*\*|`)?\s?"""  # As in JSON, a subscript or Markdown.
_NAME = (
    rf"(?<![\w.-])(?=(?P<name>--?[\w.-]{{1,64}}(?=\s+[^-\s])|[\w.-]{{1,64}}(?={_NAME_END}[=:]))"
    rf"{_NAME_END}(?P<separator>[=:]?)(?:\*\*(?= ))?"
)
_SCHEME = r"(?:(?i:bearer|basic|token) )?"
_QUOTES = "\"'`\\"
_ESCAPED = r'\\"[^"\n]{0,4096}\\"'
_QUOTED = rf"""{_ESCAPED}|"[^"\n]{{0,4096}}"|'[^'\n]{{0,4096}}'|`[^`\n]{{0,4096}}`"""
_UNQUOTED = r"[\w+/.~@!#$%^*?-]{1,4096}"
_CONFIG_ASSIGNMENT = re.compile(
    rf"""{_NAME}\s*(?P<secret>{_SCHEME}(?:{_ESCAPED}|"[^"]{{0,4096}}"|'[^']{{0,4096}}'"""
    r"|(?:[^\s&]|&(?![\w.-]{1,64}=)){1,4096})))"
)
_LOGGED_ASSIGNMENT = re.compile(
    rf"{_NAME}[ \t]*(?P<secret>{_SCHEME}(?:{_QUOTED}|{_UNQUOTED}(?::{_UNQUOTED})?=*))"
    r"(?P<call_or_subscript>[(\[]?))"
)
_TABLE_ROW = re.compile(r"(?m)^\| *(?P<name>[\w./-]{1,64}) *\| *(?P<secret>[^|\s]+) *\|\r?$")
_HYPERPARAMETER_HEADER = "|param|value|"
_HYPERPARAMETER_ROW = re.compile(r"(?m)^\|([^|\n]+)\|(.*)\|$")
_CONSTANT = re.compile(r"None|null|[Tt]rue|[Ff]alse")
_NUMBER = re.compile(r"-?\d{1,15}(?:\.\d*)?(?:e[-+]?\d+)?")
# Each substring is part of every match of its pattern, and much faster to search for.
_SECRET_FORMATS = [
    (substring, re.compile(pattern))
    for substring, pattern in (
        (
            "@",
            r"""(?::/+[^/\s:@]*:(?!\d+[/"',])|https?://(?=[^/\s:]+@))"""
            r"(?P<secret>[^\s@]{1,4096}(?:@[^\s@/]{0,4096}){0,16})@",
        ),
        ("//", r"//hooks\.[\w.]+/(?P<secret>[\w@/-]+)"),
        ("/", r"/webhook(?:s|b2)?/(?P<secret>(?=[\w@/-]{0,200}\d)[\w@/-]+)"),
        ("=", r"[?&](?i:sig|(?:x-\w+-)?signature)=(?P<secret>[\w%+/=-]+)"),
        ("Bearer", r"""\bBearer\s+(?P<secret>[^\s"']{16,}|[^\s"']*\d[^\s"']*)"""),
        ("Bearer", r"\ABearer (?P<secret>\S+)\Z"),
        (
            "",
            r"\b(?P<secret>(?:sk-|hf_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|wandb_v1_|AKIA|AIza)"
            r"(?=[\w-]{0,200}?[A-Za-z0-9]{16})[\w-]+)",
        ),
        ("eyJ", r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}\.[\w-]*\.[\w-]*(?:\.[\w-]+){0,2})"),  # A JWT.
        # An ODBC connection string. Elsewhere, `pwd` is usually the working directory.
        (";", r"""(?i:;pwd=|\bpwd=(?=[^;\s/]{1,256};))(?P<secret>\{[^}]{0,256}\}|[^;\s"']+)"""),
        ("-u", r"""curl\b(?:\\\n|.){0,999}?\s(?:-u|--user)[ =]?[^\s:]+:(?P<secret>[^\s"']+)"""),
        ("wandb", r"""wandb login(?: +--\S+){0,4} +["']?(?P<secret>(?:local-)?[0-9a-f]{40})"""),
        ("KEY", r"PRIVATE KEY-----(?P<secret>[^-]+)"),
    )
]


def register_secrets(secrets: Iterable[str]) -> None:
    """Have `mask_logged_text` mask `secrets` from now on, in this process."""
    for secret in secrets:
        if secret != MASK and len(_KNOWN_SECRETS) < _MAX_KNOWN_SECRETS:
            _KNOWN_SECRETS.add(secret)


def mask_config_text(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask `secrets` and other secrets in a command line, a URL, a header or an object's repr."""
    text = _replace_secrets(text, filter(_is_distinctive, secrets))
    return _mask_matches(text, filter(_is_config_secret, _CONFIG_ASSIGNMENT.finditer(text)))


def mask_logged_text(text: str) -> str:
    """Mask the secrets in text that may be prose, source code or a model's output."""
    if text.startswith(_HYPERPARAMETER_HEADER):  # CleanRL's table is a config.
        text = _HYPERPARAMETER_ROW.sub(_mask_hyperparameter_row, text)
    known = [s for s in _KNOWN_SECRETS.copy() if _is_distinctive(s) or has_non_word(s)]
    text = _replace_secrets(text, known)
    return _mask_matches(text, _find_logged_secrets(text))


def is_logged_secret(sensitivity: Sensitivity, value: object) -> bool:
    """Like `is_secret`, but a number is a metric unless a config had it as a secret."""
    if sensitivity < Sensitivity.NON_WORDS:
        return is_secret(sensitivity, value)
    is_number = not isinstance(value, str) or _NUMBER.fullmatch(value)
    return str(value) in _KNOWN_SECRETS or (not is_number and is_secret(sensitivity, value))


def get_prose_sensitivity(name: str) -> Sensitivity:
    """Like `get_sensitivity`, but a single word such as "token" may have its ordinary meaning."""
    if name.lower() in ("token", "secret", "secrets", "pass", "cookie", "credentials", "bearer"):
        return Sensitivity.NON_WORDS
    return get_sensitivity(name)


def _is_distinctive(secret: str) -> bool:
    """A short string or a plain word may also occur in unrelated text."""
    return len(secret) >= _MIN_SECRET_LENGTH and not secret.isalpha()


def _replace_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def _is_config_secret(match: re.Match[str]) -> bool:
    value = match["secret"].strip(_QUOTES)
    may_be_prose = match["separator"] == ":" and value == match["secret"]
    classify = get_prose_sensitivity if may_be_prose else get_sensitivity
    return is_secret(classify(match["name"]), value)


def _find_logged_secrets(text: str) -> Iterator[re.Match[str]]:
    for match in _TABLE_ROW.finditer(text):
        sensitivity = get_prose_sensitivity(match["name"])
        value = match["secret"]
        if is_logged_secret(sensitivity, value) and not _CONSTANT.fullmatch(value):
            yield match
    for match in _LOGGED_ASSIGNMENT.finditer(text):
        sensitivity = get_prose_sensitivity(match["name"])
        value = match["secret"].strip(_QUOTES)
        if value == match["secret"]:  # An unquoted word may be a variable or part of a sentence.
            sensitivity = min(sensitivity, Sensitivity.NON_WORDS)
        if not match["call_or_subscript"] and is_logged_secret(sensitivity, value):
            yield match


def _mask_hyperparameter_row(row: re.Match[str]) -> str:
    name, text = row.groups()
    if _CONSTANT.fullmatch(text):
        return row[0]
    value = 0 if _NUMBER.fullmatch(text) else text
    if is_secret(get_sensitivity(name), value):
        register_secrets([text])
        return f"|{name}|{MASK}|"
    return f"|{name}|{mask_config_text(text)}|"


def _mask_matches(text: str, named_matches: Iterable[re.Match[str]]) -> str:
    """Mask the group `secret` of `named_matches`, and every secret of a known format."""
    matches = list(named_matches)
    for substring, pattern in _SECRET_FORMATS:
        if substring in text:
            matches += pattern.finditer(text)
    chunks = []
    offset = 0
    for start, end in sorted(match.span("secret") for match in matches):
        if start >= offset:
            quote = next((q for q in ('"', "'", "`", '\\"') if text.startswith(q, start)), "")
            chunks += [text[offset:start], quote, MASK, quote]
        offset = max(offset, end)
    return "".join(chunks) + text[offset:]
