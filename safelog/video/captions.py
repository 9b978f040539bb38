"""The caption above a tile."""

from __future__ import annotations

from typing import Any, Iterable

import numpy as np

from safelog.array_type import NDArray
from safelog.errors import InputError
from safelog.system.signals import iterate_user_items, suppress
from safelog.system.terminal import to_printable
from safelog.validation.scalars import describe_value, to_float

_MIN_FONT_SIZE = 8
_MAX_LENGTH = 200


def read_captions(captions: Any, count: int) -> list[str]:
    """Return one line of text for each episode, from strings or numbers."""
    if isinstance(captions, str):
        captions = [captions]
    values = list(iterate_user_items(captions)) if isinstance(captions, Iterable) else []
    if len(values) != count:
        raise InputError(f"expected {count} captions, got {describe_value(captions)}")
    return [_format_caption(value) for value in values]


def _format_caption(value: Any) -> str:
    return to_printable(value[:_MAX_LENGTH]) if isinstance(value, str) else f"{to_float(value):g}"


def get_caption_height(width: int) -> int:
    return 2 * max(7, min(width // 20, 24))


def draw_caption(text: str, width: int) -> NDArray[np.uint8]:
    """Draw white on black. To fit `width`, reduce the font size first, then truncate `text`."""
    from PIL import Image, ImageDraw

    height = get_caption_height(width)
    text = text.encode("ascii", "replace").decode()
    for size in range(height * 3 // 4, _MIN_FONT_SIZE - 1, -1):
        font = _load_font(size)
        if _measure_width(text, font) <= width - 2:
            break
    while _measure_width(text, font) > width - 2 and len(text) > 4:
        text = text[:-4] + "..."
    image = Image.new("RGB", (width, height))
    line_height = 1.2 * getattr(font, "size", 9)
    origin = (width - _measure_width(text, font)) // 2, round((height - line_height) / 2)
    ImageDraw.Draw(image).text(origin, text, "white", font)
    return np.asarray(image)


def _measure_width(text: str, font: Any) -> int:
    return int(font.getmask(text).size[0]) if text else 0


def _load_font(size: int) -> Any:
    from PIL import ImageFont

    with suppress(TypeError):  # Before Pillow 10.1, its font has one size.
        return ImageFont.load_default(size)
    return ImageFont.load_default()
