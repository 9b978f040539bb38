import itertools

import numpy as np
import pytest
from PIL import Image

from safelog import InputError, SafelogWarning
from safelog.video import grid, spool
from tests.support import LazyFrames


def create_clip(length, height=6, width=8, level=200):
    return np.full((length, height, width, 3), level, np.uint8)


def iterate_with_shared_buffer(frames):
    buffer = np.empty_like(frames[0])
    for frame in frames:
        buffer[...] = frame
        yield buffer


def add_alpha(frames):
    return np.concatenate([frames, np.full((*frames.shape[:3], 1), 255, np.uint8)], axis=3)


LAYOUTS = [lambda f: f, lambda f: f.transpose(0, 3, 1, 2), add_alpha]
LAYOUTS += [lambda f: add_alpha(f).transpose(0, 3, 1, 2)]
GREY_LAYOUTS = [lambda f: f[..., :1], lambda f: f[:, None, :, :, 0], lambda f: list(f[..., 0])]
DTYPES = [
    np.asarray,
    np.int64,
    lambda f: np.float32(f) / 255,
    lambda f: np.float16(np.float32(f) / 255),
]


@pytest.mark.parametrize("seed", range(40))
def test_frames_have_expected_tile_and_time_index(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 2000)

    def choose_option(options):
        return options[rng.integers(len(options))]

    count = rng.integers(1, 8)
    border = rng.integers(3)
    scale = rng.integers(1, 3)
    columns = rng.integers(1, 4)
    order = choose_option(["row", "column"])
    expected_clips = []
    episodes = []
    for _ in range(count):
        shape = (rng.integers(1, 7), rng.integers(5, 10), rng.integers(5, 10), 3)
        expected = rng.integers(256, size=shape, dtype="u1")
        is_grey = rng.random() < 0.3
        expected_clips.append(expected[..., :1].repeat(3, axis=3) if is_grey else expected)
        frames = choose_option(DTYPES)(
            choose_option(GREY_LAYOUTS if is_grey else LAYOUTS)(expected_clips[-1])
        )
        episodes.append(
            choose_option(
                [list, iterate_with_shared_buffer, np.asarray if frames.ndim == 4 else list]
            )(frames)
        )
    options = {"columns": columns, "order": order, "border": border, "scale": scale}
    result = grid(choose_option([list, iter])(episodes), **options)

    rows = -(-count // columns)
    height, width = (
        scale * max(t.shape[axis] for t in expected_clips) + 2 * border for axis in (1, 2)
    )
    assert result.dtype == np.uint8
    assert result.shape == (max(map(len, expected_clips)), rows * height, columns * width, 3)
    for index, expected in enumerate(expected_clips):
        row, column = divmod(index, columns) if order == "row" else divmod(index, rows)[::-1]
        expected = expected.repeat(scale, axis=1).repeat(scale, axis=2)
        top = row * height + (height - expected.shape[1]) // 2
        left = column * width + (width - expected.shape[2]) // 2
        tile = result[:, top : top + expected.shape[1], left : left + expected.shape[2]]
        assert np.array_equal(tile[: len(expected)], expected)
        assert (tile[len(expected) :] == expected[-1] // 2).all()


def test_generators_with_shared_state_are_read_sequentially():
    state = {}

    def generate_frames(level, length):
        state["level"] = level
        for _ in range(length):
            yield create_clip(1, level=state["level"])[0]

    result = grid([generate_frames(100, 6), generate_frames(200, 4)])
    assert result[:, 0, 0, 0].tolist() == [100] * 6
    assert result[:, 0, 8, 0].tolist() == [200] * 4 + [100] * 2


@pytest.mark.parametrize(("count", "shape"), [(1, (1, 1)), (2, (1, 2)), (5, (2, 3)), (16, (4, 4))])
def test_default_grid_shape_is_near_square(count, shape):
    assert grid(np.zeros((count, 2, 6, 8, 3))).shape == (2, 6 * shape[0], 8 * shape[1], 3)


def test_all_container_types_produce_same_grid(torch, jax):
    expected = np.random.default_rng(0).integers(256, size=(5, 6, 8, 3), dtype="u1")
    ragged = np.empty(1, object)
    ragged[0] = expected
    for source in (
        torch.tensor(expected / 255, requires_grad=True).permute(0, 3, 1, 2),
        [torch.tensor(frame) for frame in expected],
        jax.numpy.array(expected)[None],
        [Image.fromarray(frame) for frame in expected],
        map(LazyFrames, expected),
        ragged,
    ):
        assert np.array_equal(grid(source), expected)


def test_time_major_layout_equals_episode_major_layout():
    batch = np.random.default_rng(0).integers(256, size=(3, 5, 6, 8, 3), dtype="u1")
    for steps in (batch.swapaxes(0, 1), list(zip(*batch))):
        assert np.array_equal(grid(steps, layout="TNHWC"), grid(batch))


def test_grayscale_clips_are_converted_to_rgb():
    assert grid(np.ones((8, 6, 8), bool)).tolist() == create_clip(8, level=255).tolist()
    assert grid([np.ones((8, 6, 8)), np.ones((5, 6, 8))]).shape == (8, 6, 16, 3)
    assert grid(np.ones((2, 3, 6, 8)), layout="HW").shape == (3, 6, 16, 3)


def test_value_range_maps_to_uint8_levels():
    assert (grid(np.full((2, 6, 8, 3), 0.5)) == 128).all()
    ramp = np.array([-2, -1, 0, 1, 2.0]).reshape(5, 1, 1, 1) * np.ones((6, 8, 3))
    assert grid(ramp, value_range=(-1, 1))[:, 0, 0, 0].tolist() == [0, 0, 128, 255, 255]
    assert (grid(create_clip(2, level=3), value_range=(0, 3)) == 255).all()
    assert (grid(create_clip(2), value_range=(-55, 200)) == 255).all()


def test_rgba_with_explicit_layout_is_blended_onto_black():
    assert (grid(np.full((2, 6, 8, 4), 128, "u1"), layout="HWC") == 64).all()


def create_invalid_episodes(value, frame=17):
    frames = list(np.zeros((20, 6, 8, 3)))
    frames[frame] = value
    return [create_clip(3), create_clip(3), frames]


@pytest.mark.parametrize(
    ("episodes", "options", "message"),
    [
        (
            create_invalid_episodes(np.full((6, 8, 3), -1.0)),
            {},
            r"episode 2, frame 17: .*\[-1, -1\].*value_range=",
        ),
        (
            np.arange(4.0).reshape(4, 1, 1, 1) * np.ones((6, 8, 3)),
            {},
            r"episode 0, frame 2: .*\[2, 2\]",
        ),
        (np.full((2, 6, 8, 3), 256), {}, r"\[0, 255\], got \[256, 256\]"),
        (
            create_invalid_episodes(np.zeros((7, 8, 3))),
            {},
            r"episode 2, frame 17: .*\(6, 8\).*\(7, 8\)",
        ),
        (create_invalid_episodes(None), {}, "episode 2, frame 17: .*render_mode"),
        ([None, None], {}, "episode 0, frame 0: .*render_mode"),
        (
            create_invalid_episodes(np.full((6, 8, 3), 1.2)),
            {},
            r"episode 2, frame 17: .*\[1.2, 1.2\]",
        ),
        (np.zeros((8, 3, 64, 3)), {}, "first or last; pass layout="),
        (np.zeros((8, 84, 84, 4), "u1"), {}, "not opaque.*layout="),
        (np.zeros((8, 5, 6, 7)), {}, r"\(5, 6, 7\)"),
        (np.zeros((6, 8, 3)), {}, "one frame"),
        (create_clip(2), {"layout": "CHW"}, "doesn't fit layout"),
        (create_clip(2), {"layout": "BGR"}, "layout"),
        (create_clip(2), {"value_range": (1, 1)}, "value_range"),
        (create_clip(2), {"scale": 1.5}, "scale"),
        ([create_clip(2)] * 5, {"rows": 2, "columns": 2}, "less than the episode count 5"),
        ([create_clip(2)] * 2, {"captions": ["one"]}, "2 captions"),
        (create_clip(2), {"scale": 10**6}, "limit is 8192"),
        (itertools.repeat(create_clip(2)), {}, "at most 4,096"),
        (np.broadcast_to(np.uint8(0), (10**5, 400, 600, 3)), {}, "8 GiB"),
        (create_clip(2), {"nrow": 2}, "no option 'nrow'.*rows, columns"),
        ([], {}, "got none"),
        ("video.mp4", {}, "expected frames"),
    ],
)
def test_invalid_or_ambiguous_input_raises_descriptive_error(episodes, options, message):
    with pytest.raises(InputError, match=message):
        grid(episodes, **options)


def test_captions_are_drawn_above_tiles_without_overlap():
    result = grid(
        [create_clip(2, 40, 60)] * 3, columns=3, captions=[np.float32(12.5), "", "long " * 50]
    )
    assert (result[:, -40:] == 200).all()
    captions = np.split(result[0, :-40], 3, axis=1)
    assert [bool(caption.any()) for caption in captions] == [True, False, True]


@pytest.mark.parametrize(
    "steps",
    [
        lambda frames: [[frame] for frame in frames],
        lambda frames: list(frames[:, None]),
        lambda frames: ([frame] for frame in frames),
        lambda frames: frames[:, None],
        lambda frames: [[[frame] for frame in frames]],
        lambda frames: [iter(frames[:, None])],
    ],
)
@pytest.mark.parametrize("length", [50, 5000])
def test_single_frame_steps_are_joined_into_clip(steps, length):
    frames = np.random.default_rng(0).integers(256, size=(length, 6, 8, 3), dtype="u1")
    assert np.array_equal(grid(steps(frames)), frames)


@pytest.mark.parametrize("options", [{"layout": "NTHWC"}, {"captions": [1, 2]}])
def test_single_frame_episodes_remain_tiles_with_layout_or_captions(options):
    assert grid([create_clip(1), create_clip(1)], **options).shape[::2] == (1, 16)


@pytest.mark.parametrize("empty", [[], iter([]), create_clip(0), np.array([])])
@pytest.mark.parametrize("index", [0, 1])
def test_empty_episode_and_its_caption_are_omitted(empty, index):
    episodes = [create_clip(3), create_clip(2)]
    captions = ["a", "b"]
    expected = grid(episodes, captions=captions)
    episodes.insert(index, empty)
    captions.insert(index, "empty")
    with pytest.warns(SafelogWarning, match="no frames") as caught:
        assert np.array_equal(grid(episodes, captions=captions), expected)
    assert len(caught) == 1
