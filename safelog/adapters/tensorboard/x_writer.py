"""The writer with tensorboardX's signatures and naming conventions."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING, Any, Mapping

from safelog.adapters.tensorboard import writer
from safelog.adapters.tensorboard.delegation import TENSORBOARD_X
from safelog.system.files import StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from safelog.video import GridOptions


@functools.lru_cache(maxsize=4096)
def _clean_tag(tag: Any) -> Any:
    return re.sub(r"[^-/\w.]", "_", tag).lstrip("/") if isinstance(tag, str) else tag


class SummaryWriter(writer.SummaryWriter):
    """Takes the calls of tensorboardX's SummaryWriter, with that writer's arguments.

    It cleans tags and names the directories of `add_scalars` as tensorboardX does, so new runs
    share charts with existing ones.

    Example:
        >>> writer = SummaryWriter("runs/mappo")
    """

    _host_module = TENSORBOARD_X
    _clean_tag = staticmethod(_clean_tag)

    def __init__(
        self,
        logdir: StrPath | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        write_to_disk: bool = True,
        log_dir: StrPath | None = None,
        comet_config: Mapping[str, Any] | None = None,
    ) -> None:
        arguments = logdir or log_dir, comment, purge_step, max_queue, flush_secs, filename_suffix
        super().__init__(*arguments, write_to_disk=write_to_disk, comet_config=comet_config)

    def add_scalar(  # type: ignore[override]
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: Any = None,
        display_name: str = "",
        summary_description: str = "",
    ) -> None:
        super().add_scalar(
            _clean_tag(tag),
            scalar_value,
            global_step,
            walltime,
            display_name=display_name,
            summary_description=summary_description,
        )

    def add_hparams(  # type: ignore[override]
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        name: str | None = None,
        global_step: Any = None,
    ) -> None:
        super().add_hparams(hparam_dict, metric_dict, None, name, global_step)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: Any = None,
        dataformats: str = "NTCHW",
        **options: Unpack[GridOptions],
    ) -> None:
        arguments = tag, vid_tensor, global_step, fps, walltime
        super().add_video(*arguments, dataformats=dataformats, **options)

    def _format_subdirectory(self, main_tag: str, tag: str) -> str:
        return f"{main_tag}/{tag}"
