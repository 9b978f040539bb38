"""`define_metric`: each key's step metric (its x-axis) and summary statistics."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping

from safelog.pickling import Picklable


@dataclass
class Metric(Picklable):
    name: str
    step_metric: str | None = None
    summary: str | None = None

    def fill_defaults(self, other: Metric) -> Metric:
        step_metric = self.step_metric or other.step_metric
        return Metric(self.name, step_metric, self.summary or other.summary)


class Definitions(Picklable):
    """The defined metrics. A name that ends in `*` is a prefix, and the longest match applies."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._set_metrics({name: Metric(name, **fields) for name, fields in stored.items()})

    def add(self, metric: Metric, overwrite: bool) -> Metric:
        if not overwrite:
            metric = metric.fill_defaults(self.metrics.get(metric.name, metric))
        self._set_metrics({**self.metrics, metric.name: metric})
        return metric

    def resolve_metric(self, key: str) -> Metric:
        if key not in self._cache:
            globs = [
                name for name in self.metrics if name[-1:] == "*" and key.startswith(name[:-1])
            ]
            metric = Metric(key)
            for name in [key, *sorted(globs, key=len, reverse=True)]:
                metric = metric.fill_defaults(self.metrics.get(name, metric))
            if metric.step_metric in ("", "_step"):
                metric.step_metric = None
            self._cache[key] = metric
        return self._cache[key]

    def group_by_axis(self, values: Mapping[str, Any]) -> dict[str | None, dict[str, Any]]:
        """Group `values` by step metric. The key None stands for W&B's own step."""
        groups: dict[str | None, dict[str, Any]] = {}
        for key, value in values.items():
            metric = self._cache.get(key) or self.resolve_metric(key)
            groups.setdefault(metric.step_metric, {})[key] = value
        return groups

    def to_json(self) -> dict[str, Any]:
        return {
            name: {"step_metric": metric.step_metric, "summary": metric.summary}
            for name, metric in self.metrics.items()
        }

    def _set_metrics(self, metrics: dict[str, Metric]) -> None:
        self.metrics = metrics
        self._cache: dict[str, Metric] = {}
        self.step_metrics = {metric.step_metric or "_step" for metric in metrics.values()} - {
            "_step"
        }
        self.has_summaries = any(metric.summary for metric in metrics.values())

    def _restore_state(self, state: dict[str, Any]) -> None:
        self._set_metrics(state["metrics"])
