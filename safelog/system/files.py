"""Safe file names, and atomic writes, so that a kill never leaves a partial file."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import re
import zlib
from pathlib import Path
from typing import Iterable, Iterator, Union

from safelog.errors import InputError
from safelog.system.signals import suppress

StrPath = Union[str, "os.PathLike[str]"]

_MAX_NAME_BYTES = 150
_URL = re.compile(r"://|^[A-Za-z][A-Za-z0-9+]+:[/\\]")  # pathlib collapses the two slashes.
_UNSAFE_IN_NAME = re.compile(
    r'[\x00-\x1f\x7f-\x9f<>:"\\|?*%+\u202a-\u202e\u2066-\u2069\ud800-\udfff]|^[.\- ]|[. ]\Z'
    r"|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|\Z)).",  # Devices on Windows.
    re.IGNORECASE,
)


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path`, by rename, if the block ends without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = get_temporary_path(path.parent)
    try:
        yield temporary_path
        os.replace(temporary_path, path)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise


def get_temporary_path(directory: Path) -> Path:
    return directory / f".{os.urandom(6).hex()}.partial"


def check_local_path(path: StrPath) -> None:
    """Raise InputError if `path` is a URL, such as `s3://bucket/runs`."""
    if _URL.search(os.fspath(path)):
        raise InputError(f"expected a local path, got the URL {path}; mount it, or sync to it")


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def to_safe_name(text: str) -> str:
    """Turn any text into one file name that is valid on Linux, macOS and Windows.

    Different texts give different names: `/` becomes `+`, and what is unsafe is percent-encoded.
    """
    name = _UNSAFE_IN_NAME.sub(_percent_encode, text).replace("/", "+")
    encoded = name.encode()
    if len(encoded) > _MAX_NAME_BYTES:
        start = encoded[: _MAX_NAME_BYTES - 9].decode(errors="ignore")
        return f"{start}%{zlib.crc32(encoded):08x}"
    return name or "%"


def to_safe_path(directory: Path, text: str) -> Path:
    """Return a path below `directory`, in which each `/` of `text` starts a subdirectory.

    This matches how the hosts name subdirectories. A part is escaped only if it isn't a valid name.
    """
    parts = [part for part in text.split("/") if part not in ("", ".")]
    names = [part if _is_valid_name(part) else to_safe_name(part) for part in parts]
    return directory.joinpath(*names)


def format_file_stem(key: str, step: int) -> str:
    """Return the file name, with no suffix, for the video, image or text of a key and step."""
    return f"{to_safe_name(key)}-{step}"


def generate_numbered_names(stem: str, suffix: str = "", start: int = 1) -> Iterator[str]:
    """Yield `stem.ext`, `stem.2.ext`, `stem.3.ext` and so on, beginning with number `start`."""
    for number in itertools.count(start):
        yield f"{stem}{suffix}" if number == 1 else f"{stem}.{number}{suffix}"


def find_unused_path(path: Path) -> Path:
    """Return `path`, or if it exists the first of its numbered names that doesn't."""
    candidates = map(path.with_name, generate_numbered_names(path.stem, path.suffix))
    return next(itertools.filterfalse(os.path.lexists, candidates))


def _is_valid_name(part: str) -> bool:
    is_one_name = part != ".." and Path(part).name == part
    return is_one_name and part.isprintable() and len(part.encode()) <= 255


def _percent_encode(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))


def create_first_free_directory(candidates: Iterable[Path]) -> Path:
    """Create and return the first of `candidates` that doesn't exist. Creation is atomic."""
    for directory in candidates:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            directory.mkdir()
            return directory
    raise FileExistsError("every candidate directory already exists")
