"""What `help()` and a type checker tell a user about the public names."""

import importlib
import inspect
import re

import numpy as np
import pytest

import safelog
from safelog.video import VideoOptions

PUBLIC_NAMES = {
    "safelog": "Logger Aggregator EpisodeTracker to_float",
    "safelog.arrays": "stack concat pad conform",
    "safelog.video": "grid write EpochVideo EpisodeRecorder",
    "safelog.sinks": "ConsoleSink JsonlSink CsvSink TensorBoardSink VideoSink SacredSink WandbSink",
    "safelog.results": "read ls curves scores plot table aggregate report export",
    "safelog.adapters.baselines": "install",
    "safelog.adapters.gymnasium": "play finished_episodes",
    "safelog.adapters.jax": "SeedLogger",
    "safelog.adapters.lightning": "Logger",
    "safelog.adapters.pymarl": "Logger",
    "safelog.adapters.rlkit": "install dump_video create_stats_ordered_dict",
    "safelog.adapters.sacred": "attach SafeObserver",
    "safelog.adapters.sb3": "configure VideoCallback",
    "safelog.adapters.tensorboard": "SummaryWriter install",
    "safelog.adapters.torchrl": "Logger attach",
}


def check_docstring(function, signature_source=None):
    text = inspect.getdoc(function)
    signature = inspect.signature(signature_source or function)
    lines = re.findall(r"^    ([\w, ]+):", text.partition("Args:")[2], re.MULTILINE)
    documented = {name for line in lines for name in line.split(", ")}
    names = set(signature.parameters) - {"self"}
    if "options" in names:
        assert "Unpack[" in signature.parameters["options"].annotation
        if "options" not in documented:
            names.remove("options")
            names.update(VideoOptions.__annotations__)
    assert names - {"fps"} <= documented, function
    assert ">>> " in text, function
    if not inspect.isclass(function) and signature.return_annotation != "None":
        assert "Returns:" in text, function


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_help_documents_every_argument_and_has_example(module):
    pytest.importorskip(module, exc_type=ImportError)
    for name in PUBLIC_NAMES[module].split():
        member = getattr(importlib.import_module(module), name)
        check_docstring(member, member.__init__ if inspect.isclass(member) else None)


def test_logger_and_aggregator_methods_document_every_argument():
    for public_class in (safelog.Logger, safelog.Aggregator):
        for name, method in inspect.getmembers(public_class, inspect.isfunction):
            if name[0] != "_" and len(inspect.signature(method).parameters) > 1:
                check_docstring(method)


def test_documented_video_options_work_and_unknown_option_is_named(tmp_path):
    options = {"rows": 1, "columns": 2, "order": "row", "border": 1, "border_color": 9, "fps": 5}
    options.update(captions=[1], scale=2, min_length=3, layout="THWC", value_range=(0, 2))
    assert options.keys() == VideoOptions.__annotations__.keys()
    clip = np.ones((2, 8, 8, 3))
    assert safelog.video.write(tmp_path / "v.mp4", clip, **options).exists()
    with pytest.raises(safelog.InputError, match="no option 'colums'"):
        safelog.Logger(tmp_path).log_video("v", clip, 0, colums=2)
    with pytest.raises(TypeError, match=r"^plot\(\) got an unexpected keyword argument 'smoth'"):
        safelog.results.plot(tmp_path, "a", smoth=3)
