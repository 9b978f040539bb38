"""The calls that only matter to W&B's service."""

from __future__ import annotations

import os
from typing import IO, Any

from safelog.adapters.wandb.placeholders import add_placeholders, warn_once, warn_skipped


def login(*_args: Any, **_options: Any) -> bool:
    """Return True, since no account is needed."""
    warn_skipped("login")
    return True


def skip_gym_monitor() -> None:
    warn_once(
        "monitor_gym",
        "monitor_gym does nothing: videos stay in the recorder's directory. To add one to the "
        "run, call wandb.log({'video': wandb.Video(path)})",
    )


class Artifact:
    """Accepts the calls that add content to an artifact, and stores nothing."""

    def __init__(
        self,
        name: Any = "",
        type: str = "",
        description: str | None = None,
        metadata: Any = None,
        *_args: Any,
        **_options: Any,
    ) -> None:
        self.name = name
        self.type = type
        self.description = description
        self.metadata = metadata or {}
        self.aliases: list[str] = []
        self.tags: list[str] = []

    def __setitem__(self, name: str, item: Any) -> None:
        warn_skipped("Artifact.add")

    def new_file(
        self, name: str, mode: str = "x", encoding: str | None = None, policy: Any = None
    ) -> IO[Any]:
        """Return a file that discards what is written to it."""
        warn_skipped("Artifact.new_file")
        return open(os.devnull, mode.replace("x", "w"), encoding=encoding)

    def wait(self, timeout: float | None = None) -> Artifact:
        warn_skipped("Artifact.wait")
        return self


add_placeholders(
    Artifact,
    prefix="Artifact.",
    skipped="add add_dir add_file add_reference delete finalize link remove save unlink",
    unsupported="""checkout download file files get get_added_local_path_name get_entry get_path
        is_draft json_encode logged_by new_draft used_by verify""",
    unset="""collection commit_hash created_at digest digest_algorithm distributed_id entity
        file_count history_step id incremental is_link linked_artifacts linked_at manifest project
        qualified_name size source_artifact source_collection source_entity source_name
        source_project source_qualified_name source_version state ttl updated_at url use_as
        version""",
)


class ServiceMethods:
    """The methods of a run that are skipped. They are also functions of the module."""

    def save(self, *_args: Any, **_options: Any) -> list[str]:
        warn_skipped("save")
        return []

    def log_artifact(self, artifact_or_path: Any = "", *_args: Any, **_options: Any) -> Artifact:
        warn_skipped("Artifact")
        if isinstance(artifact_or_path, Artifact):
            return artifact_or_path
        return Artifact(artifact_or_path)

    use_artifact = upsert_artifact = finish_artifact = log_artifact


add_placeholders(
    ServiceMethods,
    prefix="",
    skipped="""alert display link_artifact link_model log_code log_model mark_preempting
        pin_config_keys unwatch watch write_logs""",
    unsupported="restore status to_html use_model",
)
