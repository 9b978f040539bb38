"""Stable-Baselines3's logger: `model.set_logger(configure(folder, formats))`."""

import stable_baselines3

from safelog.errors import require_version

require_version(stable_baselines3, "1.8.0")

from safelog.adapters.sb3.logger import Logger, configure  # noqa: E402
from safelog.adapters.sb3.video import VideoCallback  # noqa: E402

__all__ = ["Logger", "VideoCallback", "configure"]
