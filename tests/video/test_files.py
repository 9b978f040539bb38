import io
import sys
import tracemalloc
import types
import warnings

import av
import numpy as np
import pytest
from PIL import Image

from safelog import InputError, Logger, SafelogWarning, video
from safelog.sinks import TensorBoardSink, VideoSink
from safelog.system import terminal
from safelog.video import gif
from safelog.video.yuv import YuvConverter
from tests.support import MemorySink, read_gif_frames, read_mp4_frames, read_tb_image

COLORS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (128, 128, 128), (230, 160, 20)], "u1")
CLIP = np.broadcast_to(COLORS[:, None, None], (5, 32, 48, 3))


def compute_max_error(actual, expected):
    return np.abs(actual.astype(int) - expected).max()


def test_mp4_is_faststart_h264_with_bt709_colors(tmp_path):
    file = video.write(tmp_path / "new" / "v.mp4", CLIP, fps=12.5)
    assert compute_max_error(read_mp4_frames(file), CLIP) <= 4
    with av.open(str(file)) as container:
        stream = container.streams.video[0]
        assert stream.codec_context.name == "h264"
        assert stream.codec_context.pix_fmt == "yuv420p"
        assert stream.average_rate == 12.5
        assert stream.codec_context.colorspace == 1  # BT.709
    assert file.read_bytes().index(b"moov") < file.read_bytes().index(b"mdat")


@pytest.mark.parametrize("size", [(65, 63), (1, 1), (321, 403)])
def test_odd_dimensions_are_padded_without_resampling(tmp_path, size):
    stripes = np.broadcast_to(np.arange(size[1]) % 2 * 255, (3, *size))
    frames = read_mp4_frames(video.write(tmp_path / "v.mp4", stripes, layout="HW"))
    assert frames.shape == (3, size[0] + 1, size[1] + 1, 3)
    assert np.array_equal(frames[:, :-1, :-1, 0] > 127, stripes > 127)


def test_incremental_yuv_conversion_equals_full_conversion():
    rng = np.random.default_rng(0)
    frame = rng.integers(256, size=(301, 403, 3), dtype="u1")
    converter = YuvConverter(301, 403)
    for step in range(45):
        top, left = rng.integers(300, size=2)
        side = rng.integers(250)
        frame[top : top + side, left:][:, :side] = rng.integers(256, size=3)
        frame = 255 - frame if step in (10, 26, 44) else frame
        expected = YuvConverter(301, 403).convert_frame(frame).to_ndarray()
        assert compute_max_error(converter.convert_frame(frame).to_ndarray(), expected) <= 1


def test_gif_preserves_color_that_appears_in_one_frame(tmp_path):
    rows, columns = np.mgrid[:120, :160]
    gradient = np.stack([columns // 6 * 4, rows // 6 * 6, np.full_like(rows, 60)], axis=-1)
    frames = np.array([gradient + (step % 100, 0, step // 3) for step in range(300)], "u1")  # noqa: RUF005
    frames[150, 50:52, 10:12] = (255, 0, 255)
    decoded, _ = read_gif_frames(Image.open(video.write(tmp_path / "v.gif", frames)))
    assert compute_max_error(decoded[150, 50, 10], (255, 0, 255)) <= 4


def test_gif_preserves_all_frames_and_single_pixel_color(tmp_path):
    frames = np.zeros((6, 64, 256, 3), "u1") + np.arange(256, dtype="u1")[:, None]
    for step in range(6):
        frames[step, 7, 9 + step] = (255, 0, 255)
    actual, durations = read_gif_frames(Image.open(video.write(tmp_path / "v.gif", frames, fps=5)))
    assert compute_max_error(actual, frames) <= 4
    assert durations == [200] * 6


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize(("length", "fps"), [(1, 30), (7, 30), (95, 30), (100, 200)])
def test_preview_is_bounded_and_matches_mp4_duration(tmp_path, monkeypatch, container, length, fps):
    monkeypatch.setattr(gif, "PREVIEW_FRAMES", 30)
    frames = [np.full((20, 1400, 3), 2 * step, "u1") for step in range(length)]
    with Logger(tmp_path) as logger:
        logger.log_video("v", container(frames), 0, fps=fps)
    preview, durations = read_gif_frames(read_tb_image(tmp_path, "v"))
    assert len(preview) <= 30
    assert preview.shape[2] <= 640
    assert min(durations) >= 20
    assert sum(durations) == pytest.approx(1000 * length / fps, abs=5)
    starts = np.cumsum([0, *durations[:-1]]) * fps / 1000
    assert compute_max_error(preview[:, 0, 0, 0] // 2, starts) <= 3
    assert read_mp4_frames(tmp_path / "videos" / "v-0.mp4").shape == (length, 20, 1400, 3)


def test_long_generator_is_encoded_in_bounded_memory(tmp_path):
    frames = (np.full((100, 150, 3), step % 256, "u1") for step in range(2000))
    with Logger(sinks=[TensorBoardSink(tmp_path), VideoSink(tmp_path)]) as logger:
        tracemalloc.start()
        logger.log_video("v", frames, 0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 100 * 150 * 3 * 200
    with av.open(str(tmp_path / "v-0.mp4")) as container:
        assert container.streams.video[0].frames == 2000


@pytest.mark.parametrize("name", ["v.mp4", "v.gif"])
def test_failed_write_preserves_existing_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"older")
    with pytest.raises(InputError, match="frame 5"):
        video.write(tmp_path / name, iter([*CLIP, None]))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"older"]


@pytest.mark.parametrize(("name", "fps"), [("v.txt", 30), ("v.mp4", 0), ("v.mp4", "fast")])
def test_invalid_suffix_or_fps_raises(tmp_path, name, fps):
    with pytest.raises(InputError):
        video.write(tmp_path / name, CLIP, fps=fps)


def test_video_file_names_are_unique_per_key_and_step(tmp_path):
    with Logger(sinks=[VideoSink(tmp_path / "videos")]) as logger:
        for key, step in [("a/b", 0), ("a/b", 1000), ("a_b", 0), ("a/b", 0), ("../x", 0)]:
            logger.log_video(key, CLIP, step)
    names = {file.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*.*")}
    assert names == {
        f"videos/{n}.mp4" for n in ("a+b-0", "a+b-1000", "a_b-0", "a+b-0.2", "%2E.+x-0")
    }


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_when_stderr_is_tty(tmp_path, monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(terminal, "_PROGRESS_DELAY_SECONDS", -1)
    assert len(read_mp4_frames(video.write(tmp_path / "v.mp4", CLIP))) == 5
    assert ("Encoding video" in stderr.getvalue()) == is_terminal


def test_epoch_video_records_periodic_and_last_epochs(tmp_path):
    with Logger(sinks=[VideoSink(tmp_path)]) as logger:
        in_loop = video.EpochVideo(logger, lambda: CLIP, 3, key="loop", last_epoch=4, fps=5)
        in_rlkit = video.EpochVideo(logger, lambda: CLIP, period=3)
        for epoch in range(5):
            in_loop(epoch, step=100 * epoch)
            in_rlkit(types.SimpleNamespace(num_epochs=5), epoch)
    names = ["loop-0", "loop-300", "loop-400", "video-0", "video-3", "video-4"]
    assert sorted(file.stem for file in tmp_path.iterdir()) == names


@pytest.mark.parametrize("episodes", [lambda: 1 / 0, lambda: [None]])
def test_epoch_video_warns_when_recording_fails(tmp_path, episodes):
    with pytest.warns(SafelogWarning, match="at epoch 0"):
        video.EpochVideo(Logger(tmp_path), episodes)(0)


@pytest.mark.parametrize(("pixel", "level"), [(-0.01, 0), (1.02, 255), (1.1, 255), (np.nan, 0)])
def test_out_of_range_or_nan_pixel_is_clipped(tmp_path, pixel, level):
    frames = np.full((3, 8, 8, 3), 0.4, "f4")
    frames[1, 2, 2] = pixel
    with Logger(tmp_path) as logger, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step in range(2):
            logger.log_video("v", list(frames), step)
    assert [w.category for w in caught] == ([SafelogWarning] if np.isnan(pixel) else [])
    preview, _ = read_gif_frames(read_tb_image(tmp_path, "v"))
    assert preview[:, 2, 2, 0].tolist() == [102, level, 102]


@pytest.mark.parametrize("method", ["log_video", "log_image", "log_histogram"])
@pytest.mark.parametrize("empty_value", [[], np.zeros((0, 8, 8, 3))])
def test_empty_media_warns_once(method, empty_value):
    sink = MemorySink()
    with Logger(sinks=[sink]) as logger, pytest.warns(SafelogWarning) as caught:
        for step in range(2):
            getattr(logger, method)("empty", empty_value, step)
    assert ["'empty' at step 0 is left out" in str(w.message) for w in caught] == [True]
    assert sink.records == []


@pytest.mark.parametrize("on_error", ["raise", "warn"])
@pytest.mark.parametrize(
    "wrap", [lambda e: e(), lambda e: [CLIP, e()], lambda e: ([f] for f in e())]
)
@pytest.mark.parametrize("frames_before", [0, 3])
@pytest.mark.parametrize(
    "error", [BrokenPipeError(), InputError("mine"), av.error.InvalidDataError(1, "mine")], ids=repr
)
def test_user_generator_exception_propagates(tmp_path, on_error, wrap, frames_before, error):
    def generate_frames():
        yield from CLIP[:frames_before]
        raise error

    with Logger(tmp_path, on_error=on_error) as logger, pytest.raises(type(error)) as caught:
        logger.log_video("v", wrap(generate_frames), 0)
    assert caught.value is error
