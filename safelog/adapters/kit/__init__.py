"""What adapters share: loggers with the hosts' semantics, a recorder, and progress files."""

from safelog.adapters.kit.host_logger import (
    AdapterLogger,
    AveragingLogger,
    HostLogger,
    open_run,
    shared_logger,
    suppress_print_errors,
)
from safelog.adapters.kit.progress_files import ProgressCsv, ProgressEvents, ProgressJson, TextLog
from safelog.adapters.kit.recorder import Recorder
