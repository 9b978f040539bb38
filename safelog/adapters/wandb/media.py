"""Video, Image, Histogram, Table and Html. Each copies its data, and is written when logged."""

from __future__ import annotations

import copy
import itertools
import os
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import PIL.Image

from safelog.adapters.kit import HostLogger
from safelog.adapters.tensorboard import events, figures
from safelog.adapters.wandb.placeholders import add_placeholders
from safelog.config.data_masking import mask_logged_data
from safelog.errors import InputError, import_extra
from safelog.formats import csv
from safelog.sinks.documents import Document
from safelog.system.files import format_file_stem
from safelog.validation.nested import to_cell, to_numbers


class Media:
    caption: str | None = None

    def log_to(self, logger: HostLogger, key: str, step: int) -> None:
        self._write(logger, key, step)
        if self.caption is not None:
            logger.log_text(f"{key}.caption", str(self.caption), step)

    def _write(self, logger: HostLogger, key: str, step: int) -> None:
        raise NotImplementedError


class Video(Media):
    """A file, an array of TCHW or NTCHW, or anything that `safelog.Logger.log_video` takes."""

    EXTS = ("gif", "mp4", "webm", "ogg")

    def __init__(
        self,
        data_or_path: Any,
        caption: str | None = None,
        fps: float | None = None,
        format: str | None = None,
    ) -> None:
        self.caption = caption
        self._data = _copy_data(data_or_path)
        self._fps = fps
        self._suffix = f".{format or 'mp4'}"

    def _write(self, logger: HostLogger, key: str, step: int) -> None:
        data = self._data
        if isinstance(data, bytes):
            with tempfile.TemporaryDirectory(prefix="safelog-") as directory:
                file = Path(directory, "video").with_suffix(self._suffix)
                file.write_bytes(data)
                logger.log_video_file(key, file, step)
        elif isinstance(data, Path):
            logger.log_video_file(key, data, step)
        else:
            options: dict[str, Any] = {"fps": self._fps}
            if isinstance(data, np.ndarray):
                options = {"fps": self._fps or 4, **_choose_range(data)}
            axes = "TCHW" if getattr(data, "ndim", 0) == 4 else "NTCHW"
            logger.log_clips(key, data, step, None, axes, options)


class Image(Media):
    """A file, a PIL image, a matplotlib figure, a numpy array of HWC, or a tensor of (N)CHW."""

    MAX_ITEMS = 108
    MAX_DIMENSION = 65_500
    format = "png"

    def __init__(
        self,
        data_or_path: Any,
        mode: str | None = None,
        caption: str | None = None,
        **_overlays: Any,
    ) -> None:
        self.caption = caption
        data = data_or_path
        if isinstance(data, (str, os.PathLike)):
            data = PIL.Image.open(data)
        if isinstance(data, PIL.Image.Image):
            data = np.asarray(data.convert("RGBA" if "A" in data.mode else "RGB"))
        elif hasattr(data, "savefig"):  # A figure, or pyplot itself.
            data = figures.render_figure(data.gcf() if hasattr(data, "gcf") else data, close=False)
        self._data = _copy_data(data)

    @property
    def image(self) -> PIL.Image.Image:
        """The pixels as a PIL image. The images of a batch are side by side."""
        pixels = np.asarray(self._data)
        if pixels.dtype.kind in "bf" and not _choose_range(pixels):
            pixels = pixels * 255.0
        axes = self._infer_axes()
        if "C" in axes:
            pixels = np.moveaxis(pixels, axes.index("C"), -1)
        if "N" in axes:
            pixels = np.concatenate(list(pixels), axis=1)
        if pixels.shape[2:] == (1,):
            pixels = pixels[..., 0]
        return PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8))

    def _infer_axes(self) -> str:
        shape: Any = getattr(self._data, "shape", ())
        if len(shape) < 3:
            return "HW"
        has_channels_last = shape[-1] in (1, 3) or shape[-3] > 4 >= shape[-1]
        return ("NHWC" if has_channels_last else "NCHW")[-len(shape) :]

    def _write(self, logger: HostLogger, key: str, step: int) -> None:
        axes = self._infer_axes()
        logger.log_images(key, self._data, step, None, axes, **_choose_range(self._data))


class Histogram(Media):
    """The distribution of `sequence`, or the counts and edges that `numpy.histogram` returns."""

    MAX_LENGTH = 512

    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> None:
        self._values = to_cell(sequence)
        self._bin_count = num_bins
        self._buckets = np_histogram and copy.deepcopy(tuple(np_histogram))

    def _write(self, logger: HostLogger, key: str, step: int) -> None:
        if not self._buckets:
            logger.log_histogram(key, self._values, step, bins=self._bin_count)
            return
        counts, edges = map(np.asarray, self._buckets)
        centres = (edges[1:] + edges[:-1]) / 2
        moments = {"num": counts.sum(), "sum": counts @ centres, "sum_squares": counts @ centres**2}
        limits = {"min": edges[0], "max": edges[-1]}
        events.log_raw_histogram(logger, key, step, None, edges, [0, *counts], **limits, **moments)


class Html(Media):
    """Logged as text."""

    def __init__(self, data: Any, *_options: Any, **_more: Any) -> None:
        self._text = data.read() if hasattr(data, "read") else str(data)

    def _write(self, logger: HostLogger, key: str, step: int) -> None:
        logger.log_text(key, self._text, step)


class Unsupported(Media):
    """A placeholder for W&B's other media, such as Audio, which are rejected with a warning."""

    def __init__(self, *_data: Any, **_options: Any) -> None:
        pass

    def _write(self, logger: HostLogger, key: str, step: int) -> None:
        logger.refuse_values({key: "only W&B can show this kind of media"}, step)


class Table(Media):
    """Rows under named columns, which are logged as `tables/<key>-<step>.csv`."""

    MAX_ROWS = 10_000
    MAX_ARTIFACT_ROWS = 200_000
    log_mode = "IMMUTABLE"

    def __init__(
        self,
        columns: Sequence[Any] | None = None,
        data: Any = None,
        rows: Any = None,
        dataframe: Any = None,
        *_types: Any,
        log_mode: str = "IMMUTABLE",
        **_options: Any,
    ) -> None:
        self.log_mode = log_mode
        data = next((source for source in (dataframe, data, rows) if source is not None), [])
        if hasattr(data, "itertuples"):
            columns = data.columns
            data = data.itertuples(index=False, name=None)
        self.columns = ["Input", "Output", "Expected"] if columns is None else list(columns)
        self.data: list[list[Any]] = []
        for row in data:
            self.add_data(*row)

    def add_data(self, *cells: Any) -> None:
        if len(cells) != len(self.columns):
            raise InputError(f"expected {len(self.columns)} cells in a row, got {len(cells)}")
        self.data.append(list(map(to_cell, cells)))

    add_row = add_data

    def add_column(self, name: Any, data: Iterable[Any], optional: bool = False) -> None:
        cells = list(map(to_cell, data))
        rows = self.data if self.columns else [[] for _ in cells]
        if len(cells) != len(rows):
            raise InputError(f"expected {len(rows)} cells in a column, got {len(cells)}")
        self.columns = [*self.columns, name]
        self.data = [[*row, cell] for row, cell in zip(rows, cells)]

    def add_computed_columns(self, fn: Callable[[int, dict[Any, Any]], Mapping[Any, Any]]) -> None:
        """Add a column for each key of the dicts that `fn(index, row)` returns."""
        results = [fn(index, dict(zip(self.columns, row))) for index, row in self.iterrows()]
        for name in dict.fromkeys(name for result in results for name in result):
            self.add_column(name, [result.get(name) for result in results])

    def get_column(self, name: Any, convert_to: str | None = None) -> Any:
        cells = [row[self.columns.index(name)] for row in self.data]
        return np.array(cells) if convert_to == "numpy" else cells

    def get_index(self) -> list[int]:
        return list(range(len(self.data)))

    def index_ref(self, index: int) -> int:
        return index

    def get_dataframe(self) -> Any:
        return import_extra("pandas", "results").DataFrame(self.data, columns=self.columns)

    def iterrows(self) -> Iterator[tuple[int, list[Any]]]:
        return enumerate(self.data)

    def _write(self, logger: HostLogger, key: str, step: int) -> None:
        lines = [csv.format_line(self.columns)]
        for row_index, row in enumerate(map(list, self.data)):
            for index, cell in enumerate(row):
                if isinstance(cell, Media):  # The cell gets the key under which it is logged.
                    row[index] = f"{key}.{row_index}.{self.columns[index]}"
                    cell.log_to(logger, row[index], step)
                elif isinstance(cell, np.ndarray):
                    row[index] = cell.tolist()
            lines.append(csv.format_line(_mask_row(self.columns, row)))
        content = ("\n".join(lines) + "\n").encode(errors="backslashreplace")
        logger.write(Document(f"tables/{format_file_stem(key, step)}.csv", content, replaces=False))


add_placeholders(
    Media,
    prefix="Media.",
    skipped="bind_to_run",
    unsupported="""captions file_is_set from_json get_media_subdir init_from_json is_bound
        path_is_reference seq_to_json to_data_array to_json type_mapping with_suffix""",
)
add_placeholders(Video, prefix="Video.", skipped="encode")
add_placeholders(Html, prefix="Html.", skipped="inject_head")
add_placeholders(Image, prefix="Image.", unsupported="all_boxes all_captions all_masks guess_mode")
add_placeholders(
    Table, prefix="Table.", skipped="cast set_fk set_pk", unsupported="has_been_logged"
)


def _mask_row(columns: list[Any], row: list[Any]) -> list[Any]:
    cells = [_mask_cell(*pair) for pair in itertools.zip_longest(columns[: len(row)], row)]
    if len(cells) == 2:  # The table may be a list of names and values.
        cells[1] = _mask_cell(*cells)
    return cells


def _mask_cell(name: Any, cell: Any) -> Any:
    if not (cell is None or isinstance(cell, (int, float, dict, list, tuple))):
        cell = str(cell)
    return mask_logged_data({"name": name, "value": cell})["value"]


def _copy_data(data: Any) -> Any:
    if isinstance(data, (str, os.PathLike)):
        return Path(data)
    if hasattr(data, "getvalue"):
        return data.getvalue()
    array = to_numbers(data) if hasattr(data, "__array__") else None
    return data if array is None else array


def _choose_range(pixels: Any) -> dict[str, Any]:
    """W&B accepts float pixels in the range 0 to 255."""
    is_float = isinstance(pixels, np.ndarray) and pixels.dtype.kind == "f" and pixels.size
    is_byte_range = is_float and pixels.min() >= 0 and 1.1 < pixels.max() <= 255
    return {"value_range": (0, 255)} if is_byte_range else {}
