"""dump_video, with rlkit's signature, geometry and panels."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

import numpy as np

from safelog import InputError, video
from safelog.array_type import NDArray
from safelog.system.files import StrPath, write_atomically
from safelog.validation.scalars import to_array

_FPS = 25


def dump_video(
    env: Any,
    policy: Any,
    filename: StrPath,
    rollout_function: Callable[..., Mapping[str, Any]],
    rows: int = 3,
    columns: int = 6,
    pad_length: int = 0,
    pad_color: int = 255,
    do_timer: bool = True,
    horizon: int = 100,
    dirname_to_save_images: StrPath | None = None,
    subdirname: str = "rollouts",
    imsize: int = 84,
    num_channels: int = 3,
) -> None:
    """Roll out episodes, and save them as rlkit's grid of goal, observation and reconstruction.

    Args:
        env, policy: Passed to `rollout_function`.
        filename: The video file.
        rollout_function: Returns a path with `full_observations`, as rlkit's functions do.
        rows, columns: The grid's shape. There is one episode for each tile.
        pad_length, pad_color: The width and the grey level of each tile's border.
        do_timer: Whether to print how long each episode took.
        horizon: The maximum length of an episode.
        dirname_to_save_images, subdirname: If the first is given, each frame is saved below it too.
        imsize: The side of an image that the environment gives as a flat array.
        num_channels: Ignored; it is inferred from the images.

    Example:
        >>> dump_video(env, policy, "video.mp4", rollout, rows=3, columns=6, horizon=100)
    """

    def generate_frames(index: int) -> Iterator[NDArray[np.uint8]]:
        start = time.time()
        path = rollout_function(env, policy, max_path_length=horizon, render=False)
        for step, observation in enumerate(path["full_observations"]):
            try:
                tile = _create_tile(env, observation, imsize)
            except InputError as error:
                raise InputError(f"episode {index}, frame {step}: {error}") from None
            if dirname_to_save_images:
                _save_panels(tile, Path(dirname_to_save_images, subdirname, str(index)), step)
            # The border is part of the frame, so that it dims with it, as in rlkit.
            margins = [(pad_length, pad_length)] * 2 + [(0, 0)]
            yield np.pad(tile, margins, constant_values=pad_color) if pad_length else tile
        if do_timer:
            print(index, time.time() - start)

    episodes = [generate_frames(index) for index in range(rows * columns)]
    grid_options: Any = {"rows": rows, "columns": columns, "order": "column", "min_length": horizon}
    video.write(filename, episodes, fps=_FPS, layout="NTHWC", **grid_options)
    print("Saved video to ", filename)


def _create_tile(env: Any, observation: Mapping[str, Any], size: int) -> NDArray[np.uint8]:
    goal = _create_panel(observation["image_desired_goal"], size)
    view = reconstruction = _create_panel(observation["image_observation"], size)
    if hasattr(env, "_reconstruct_img"):
        decoded = to_array(env._reconstruct_img(observation["image_observation"]))
        reconstruction = _create_panel(
            decoded.clip(0, 1) if decoded.dtype.kind == "f" else decoded, size
        )
    if not goal.shape == view.shape == reconstruction.shape:
        shapes = f"{goal.shape}, {view.shape} and {reconstruction.shape}"
        raise InputError(f"expected a goal, a view and a reconstruction of one size, got {shapes}")
    return np.concatenate([goal, view, reconstruction])


def _create_panel(image: Any, size: int) -> NDArray[np.uint8]:
    pixels = to_array(image)
    if pixels.ndim == 1:
        if pixels.size / size**2 not in (1, 3, 4):
            raise InputError(f"a flat image of {pixels.size} values doesn't fit imsize={size}")
        pixels = pixels.reshape(-1, size, size).T  # All three axes, as rlkit's images are stored.
    rgb: NDArray[np.uint8] = video.PixelRules("HWC").to_rgb(np.atleast_3d(pixels)[None])[0]
    return rgb


def _save_panels(tile: NDArray[np.uint8], directory: Path, step: int) -> None:
    from PIL import Image

    goal, lower_panels = np.split(tile, [len(tile) // 3])
    images = {str(step): lower_panels}
    if step < 2:
        images["z_goal" if step else "goal"] = goal
    for name, pixels in images.items():
        with write_atomically(directory / f"{name}.png") as temporary_path:
            Image.fromarray(pixels[::-1]).save(temporary_path, "PNG")  # Flipped, as in rlkit.
