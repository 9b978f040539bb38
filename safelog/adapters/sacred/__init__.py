"""Makes sacred store built-in numbers instead of pickles, in files that survive a kill."""

from safelog.errors import import_extra, require_version

require_version(import_extra("sacred", "sacred"), "0.8.2")

from safelog.adapters.sacred.experiment import attach, safelog_option  # noqa: E402
from safelog.adapters.sacred.file_observer import SafeFileObserver  # noqa: E402
from safelog.adapters.sacred.observer import SafeObserver  # noqa: E402

__all__ = ["SafeFileObserver", "SafeObserver", "attach", "safelog_option"]
