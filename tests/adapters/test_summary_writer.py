import inspect
import io
import json
import os
import pickle
import pickletools
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from safelog import InputError, SafelogWarning
from safelog.adapters.tensorboard import SummaryWriter
from safelog.adapters.tensorboardX import SummaryWriter as XWriter
from tests.support import (
    load_events,
    read_gif_frames,
    read_mp4_frames,
    read_tb_hparams,
    read_tb_image,
    read_tb_scalars,
    run_python,
)


@pytest.mark.parametrize(
    ("host", "writer_class"),
    [("torch.utils.tensorboard", SummaryWriter), ("tensorboardX", XWriter)],
)
def test_method_signatures_match_host(torch, host, writer_class):
    def list_parameters(function):
        listed = inspect.signature(function).parameters.values()
        return [
            (p.name, p.default if p.name != "comet_config" else None)
            for p in listed
            if p.kind is p.POSITIONAL_OR_KEYWORD
        ]

    for name, method in vars(pytest.importorskip(host).SummaryWriter).items():
        if name == "__init__" or not name.startswith("_"):
            assert list_parameters(getattr(writer_class, name)) == list_parameters(method), name


def test_torch_writer_accepts_tensorboardx_options(tmp_path):
    with SummaryWriter(tmp_path / "none", write_to_disk=False) as writer:
        writer.add_scalar("a", 1, display_name="A")
        writer.add_video("v", RED)
        writer.add_scalars("group", {"b": 2}, 3, 4)
        writer.export_scalars_to_json(tmp_path / "summary.json")
    assert [file.name for file in tmp_path.iterdir()] == ["summary.json"]
    assert list(json.loads((tmp_path / "summary.json").read_text()).values()) == [[[4, 3, 2]]]
    with SummaryWriter(logdir=tmp_path) as writer:
        writer.add_hparams({"lr": 1}, {}, name="row")
    assert read_tb_hparams(tmp_path / "row") == {"lr": 1}


def call_common_methods(writer, torch):
    from matplotlib.figure import Figure

    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(10, 3, 6, 8), dtype="u1")
    figure = Figure(figsize=(1, 1))
    figure.add_subplot().plot([1, 2])
    writer.add_scalar("plain", torch.tensor([1.5], requires_grad=True))
    writer.add_scalar("plain", 0, 2.7, walltime=5)
    writer.add_scalar("/Average Returns (10)", 3, 1)
    writer.add_scalars("win%: a+b", {"x y": 1}, 4)
    writer.add_histogram("a histogram", np.arange(4), 1)
    writer.add_image("with alpha", rng.integers(256, size=(4, 6, 8), dtype="u1"), 1)
    writer.add_scalars("group/of", {"a": 1, "b/c": np.float32(2)}, 4)
    for index, options in enumerate([{}, {"bins": "auto"}, {"bins": 7}, {"max_bins": 30}]):
        writer.add_histogram(f"histogram{index}", rng.integers(-64, 64, 99) / 8, 1, **options)
    writer.add_histogram("constant", torch.ones(3), 1, bins=3)
    writer.add_histogram_raw("raw", 0, 1, 3, 2, 2, [0.5, 1], [1, 2], 1)
    writer.add_image("chw", torch.tensor(pixels[0]), 1)
    writer.add_image("wh", pixels[0, 0], 1, dataformats="WH")
    writer.add_image("mask", np.int64(pixels[0, :1] > 127), 1)
    writer.add_images("batch", pixels, 1)
    writer.add_images("nhwc", pixels[:3].transpose(0, 2, 3, 1), 1, dataformats="NHWC")
    writer.add_figure("figure", figure, 1)
    writer.add_text("text", "**é**", 1)
    writer.add_image_with_boxes("boxes", pixels[0], np.array([[1, 1, 4, 4]]), 1)
    writer.add_pr_curve("pr", np.array([0, 1]), np.array([0.2, 0.8]), 1)
    writer.add_pr_curve_raw("pr_raw", *[[1.0, 0.0]] * 6, 1)
    writer.add_mesh("mesh", torch.ones(1, 3, 3), global_step=1)
    writer.add_custom_scalars_multilinechart(["a", "b"])
    writer.add_custom_scalars_marginchart(["a", "b", "c"])
    writer.add_custom_scalars({"c": {"t": ["Multiline", ["a"]]}})
    writer.add_embedding(np.eye(2), ["a", "b"], global_step=1, tag="a/b")


def call_torch_methods(writer, torch):
    writer.add_scalar("new", 0.1, np.int64(3), new_style=True)
    writer.add_scalar("double", 0.1, 3, new_style=True, double_precision=True)
    settings = {"lr": 0.1, "n": "x", "no": None, "zero": 0}
    writer.add_hparams(settings, {"score": 3}, {"n": ["x", "y"]}, "./row", 2)
    writer.add_scalar("text number", "0.5", 1)
    writer.add_tensor("tensor", torch.ones(2), 1)
    writer.add_audio("audio", np.zeros(10), 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        writer.add_image("nan", np.array([[[np.nan, 1], [0, 1]]]), 1)


def call_tensorboardx_methods(writer, torch):
    writer.add_scalar("named", 1, 2, None, "Shown name", "What it means")
    writer.add_hparams({"lr": 0.1, "on": False}, {"top score": 3}, "row")
    writer.add_images("list", [np.full((3, 2, 2), n, "u1") for n in (9, 99)], 1, None, "CHW")
    with writer.use_metadata(global_step=7):
        writer.add_scalar("defaults", 1)
        writer.add_text("a text", "words", 8)
        writer.add_pr_curve("defaults pr", np.array([0, 1]), np.array([0.2, 0.8]))
    writer.add_scalar("defaults", 2)
    for step in range(2):
        writer.add_scalars("exported", {"a": 0.1}, step, walltime=5)
    curve = writer.scalar_dict[os.path.join(writer.logdir, "exported", "a")]
    writer.export_scalars_to_json(file := Path(writer.logdir, "summary.json"))
    assert curve == [[5, 0, 0.1], [5, 1, 0.1]]
    assert (len(json.loads(file.read_text())), writer.scalar_dict) == (4, {})


def read_summaries(directory):
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    summaries = []
    for file in sorted(directory.rglob("*tfevents*")):
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                content = value
                if value.HasField("image"):
                    content = np.array(
                        Image.open(io.BytesIO(value.image.encoded_image_string))
                    ).tolist()
                elif value.metadata.plugin_data.plugin_name == "hparams":
                    content = HParamsPluginData.FromString(value.metadata.plugin_data.content)
                summaries.append(
                    (file.parent.relative_to(directory), value.tag, event.step, content)
                )
    return summaries


@pytest.mark.parametrize(
    ("host", "adapter", "call_host_methods"),
    [
        ("torch.utils.tensorboard", "tensorboard", call_torch_methods),
        ("tensorboardX", "tensorboardX", call_tensorboardx_methods),
    ],
)
def test_events_match_host_for_same_calls(tmp_path, torch, host, adapter, call_host_methods):
    for name, module in (("host", host), ("safelog", f"safelog.adapters.{adapter}")):
        with pytest.importorskip(module).SummaryWriter(str(tmp_path / name)) as writer:
            call_common_methods(writer, torch)
            call_host_methods(writer, torch)
            writer.add_graph(torch.nn.Linear(2, 2), torch.ones(2))
    actual = read_summaries(tmp_path / "safelog")
    expected = read_summaries(tmp_path / "host")
    assert len(actual) == len(expected) > 30
    for actual_entry, expected_entry in zip(actual, expected):
        assert actual_entry == expected_entry
    assert len(list((tmp_path / "safelog").glob("*tfevents*"))) == 1
    assert load_events(tmp_path / "safelog").Graph().node
    for name in ("projector_config.pbtxt", "00001/a%2fb/tensors.tsv"):
        assert (tmp_path / "safelog" / name).read_text() == (tmp_path / "host" / name).read_text()


def test_bfloat16_is_stored_exactly(tmp_path, torch):
    with SummaryWriter(logdir=tmp_path) as writer:
        for step, value in enumerate([131072.0, 2.0**-30]):
            writer.add_scalar("x", torch.tensor(value, dtype=torch.bfloat16), step)
    assert read_tb_scalars(tmp_path) == {"x": [(0, 131072), (1, 2.0**-30)]}


def test_writer_works_without_torch_and_tensorboard(tmp_path):
    code = """
        import sys, numpy, safelog
        sys.modules["torch"] = sys.modules["tensorboard"] = None
        from safelog.adapters.tensorboard import SummaryWriter
        with SummaryWriter(sys.argv[1]) as writer:
            writer.add_scalar("x", 1)
            writer.add_video("v", numpy.ones((1, 2, 3, 8, 8)))
            writer.add_hparams({"hf_token": "secret"}, {}, run_name=".")
            try:
                writer.add_audio("a", numpy.zeros(3))
            except safelog.MissingExtraError as error:
                print(error)
    """
    assert '".[torch]"' in run_python(code, tmp_path).stdout
    assert (read_tb_scalars(tmp_path), read_tb_hparams(tmp_path)) == (
        {"x": [(0, 1)]},
        {"hf_token": "***"},
    )


def test_add_video_also_writes_mp4_when_gif_is_downsampled(tmp_path):
    clips = np.linspace(0, 1, 400).reshape(1, -1, 1, 1, 1) * np.ones((2, 1, 3, 6, 8))
    with SummaryWriter(tmp_path) as writer:
        writer.add_video("short", clips[:, ::133], 1)
        writer.add_video("long", clips, 1)
    frames, durations = read_gif_frames(read_tb_image(tmp_path, "short"))
    assert (frames[:, 0, 0, 0].tolist(), durations) == ([0, 85, 170, 255], [250] * 4)
    assert [len(read_mp4_frames(file)) for file in tmp_path.rglob("*.mp4")] == [400]


def test_image_outside_unit_range_is_rescaled(tmp_path):
    with SummaryWriter(tmp_path) as writer, pytest.warns(SafelogWarning, match="beyond"):
        writer.add_image("x", np.array([[0, 100.0, 255]]), dataformats="HW")
    assert np.array(read_tb_image(tmp_path, "x"))[0, :, 0].tolist() == [0, 100, 255]


def test_invalid_values_warn_per_tag_and_are_counted_at_close(tmp_path):
    with pytest.warns(SafelogWarning) as caught, SummaryWriter(tmp_path) as writer:
        for _ in range(3):
            writer.add_scalars("group", {"none": None, "fine": 1})
        writer.add_image("flat", np.ones((8, 8, 3)))
        writer.add_scalar("timed", 1, 0, "noon")
        writer.add_histogram("nans", [np.nan])
    assert "dataformats='HWC'" in str(caught[1].message)
    assert [re.search(r"'(\S+)'", str(w.message))[1] for w in caught[:2]] == ["group/none", "flat"]
    assert "3 of 'group/none', 1 of 'flat', 1 of 'timed', 1 of 'nans'" in str(caught[-1].message)
    assert read_tb_scalars(tmp_path / "group_fine") == {"group": [(0, 1)] * 3}


def test_unclosed_writer_reports_refused_counts_at_exit(tmp_path):
    code = """
        import sys
        from safelog.adapters.tensorboard import SummaryWriter
        (writer := SummaryWriter(sys.argv[1])).add_scalar("a", None)
    """
    assert "not in the log: 1 of 'a'" in run_python(code, tmp_path).stderr


def test_array_logs_mean_and_empty_array_logs_nothing(tmp_path, torch):
    returns = torch.tensor([1.0, 2, 6])
    with pytest.warns(SafelogWarning, match="mean") as caught, SummaryWriter(tmp_path) as writer:
        for step, limit in enumerate([0, 1, 2, 6]):
            writer.add_scalar("return", returns[returns <= limit], step)
    assert (read_tb_scalars(tmp_path), len(caught)) == ({"return": [(1, 1), (2, 1.5), (3, 3)]}, 1)


def test_conflicting_tag_gets_suffix(tmp_path):
    with pytest.warns(SafelogWarning, match="is logged as"), SummaryWriter(tmp_path) as writer:
        writer.add_histogram("both", np.ones(3))
        writer.add_scalar("both", 1)
        writer.add_scalar("_step", 2)
    assert read_tb_scalars(tmp_path) == {"both/scalar": [(0, 1)], "_step/scalar": [(0, 2)]}


RED = np.zeros((4, 6, 8, 3), "u1") + np.uint8([255, 0, 0])


@pytest.mark.parametrize(
    ("clips", "options"),
    [
        ([RED, RED[:2]], {}),
        ([list(RED.transpose(0, 3, 1, 2)), RED[:2].transpose(0, 3, 1, 2)], {}),
        ((iter(clip) for clip in (RED, RED)), {}),
        (np.stack([RED, RED]), {}),
        (np.stack([RED, RED], 1), {"dataformats": "TNHWC"}),
        (np.concatenate([RED, RED], 2) / 255, {}),
        ([RED * 2.0] * 2, {"value_range": (0, 510)}),
    ],
)
def test_add_video_accepts_log_video_inputs(tmp_path, clips, options):
    with SummaryWriter(tmp_path) as writer:
        writer.add_video("v", clips, 0, **options)
    frames, durations = read_gif_frames(read_tb_image(tmp_path, "v"))
    assert (frames.shape[1:], sum(durations)) == ((6, 16, 3), 1000)
    assert (frames[0] == (255, 0, 0)).all()


def test_tags_and_run_names_cannot_escape_directory(tmp_path):
    with SummaryWriter(tmp_path / "deep" / "run") as writer:
        writer.add_scalars("a", {"/../../x": 1})
        writer.add_hparams({}, {"m": 1}, run_name="../y")
    assert [path.name for path in (tmp_path / "deep").iterdir()] == ["run"]
    with pytest.raises(InputError, match="local path"):
        SummaryWriter("s3://bucket/run")


def test_second_writer_shares_open_directory(tmp_path):
    first = SummaryWriter(tmp_path)
    for step in range(3):
        first.add_scalar("x", 1, step)
    second = SummaryWriter(tmp_path, purge_step=1)
    second.logger = "a subclass's own"
    second.add_scalar("x", 2, 1)
    first.add_scalar("y", 3, 1)
    assert read_tb_scalars(tmp_path) == {"x": [(0, 1), (1, 2)], "y": [(1, 3)]}


def test_writer_reopens_after_close(tmp_path):
    writer = SummaryWriter(tmp_path, filename_suffix=".mine")
    for step in range(2):
        writer.add_scalar("x", 1, step)
        writer.close()
    assert read_tb_scalars(tmp_path) == {"x": [(0, 1), (1, 1)]}
    assert {file.suffix for file in tmp_path.glob("events*")} == {".mine"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_two_thousand_curves_need_few_descriptors(tmp_path):
    code = """
        import resource, sys
        from safelog.adapters.tensorboard import SummaryWriter
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with SummaryWriter(sys.argv[1]) as writer:
            for step in range(2):
                writer.add_scalars("g", {str(tag): tag for tag in range(2000)}, step)
    """
    assert run_python(code, tmp_path).stderr == ""
    assert len(list(tmp_path.glob("*/*"))) == 2000
    assert read_tb_scalars(tmp_path / "g_1999") == {"g": [(0, 1999), (1, 1999)]}


@pytest.mark.parametrize("writer_class", [SummaryWriter, XWriter])
def test_pickle_names_no_adapter_module(tmp_path, writer_class):
    with writer_class(tmp_path) as writer:
        writer.add_scalars("group", {"a": 1}, 0)
        writer.add_video("v", RED)
        pickled = pickle.dumps(writer, protocol=2)
    imports = {name for opcode, name, _ in pickletools.genops(pickled) if opcode.name == "GLOBAL"}
    assert {name for name in imports if "safelog" in name} == {"safelog.pickling create_object"}
    with pickle.loads(pickled) as restored:
        assert type(restored) is writer_class
        assert restored.scalar_dict == writer.scalar_dict
        assert restored.file_writer.get_logdir() == str(tmp_path)
