import types

import numpy as np
import pytest
from PIL import Image

from safelog import InputError
from safelog.adapters.rlkit import create_stats_ordered_dict, dump_video, install
from tests.stand_ins import RlkitLogger
from tests.support import read_gif_frames, read_mp4_frames, read_tb_scalars


def dump_row(logger, row):
    for key, value in row.items():
        logger.record_tabular(key, value)
    logger.dump_tabular()


@pytest.mark.parametrize("is_installed_first", [True, False])
def test_values_are_converted_and_new_keys_extend_csv(tmp_path, is_installed_first):
    logger = RlkitLogger()
    if is_installed_first:
        install(logger)
    logger.add_tabular_output(tmp_path / "progress.csv")
    install(logger)
    dump_row(logger, {"loss": np.array([-1.5]), "expl/num steps total": 100, "id": "007"})
    logger.record_tabular_misc_stat("R", [np.ones(2), np.ones(1) * 4])
    dump_row(logger, {"loss": 1e-5, "expl/num steps total": 200})
    lines = ["expl/num steps total,id,loss,RAverage", "100,007,-1.5,", "200,,1e-05,2.0", ""]
    assert (tmp_path / "progress.csv").read_bytes().decode() == "\r\n".join(lines)
    assert logger.printed[0]["loss"] == "-1.5"
    assert read_tb_scalars(tmp_path)["RAverage"] == [(200, 2)]


def test_reopened_csv_appends_and_continues_row_count(tmp_path):
    logger = RlkitLogger()
    install(logger)
    for epoch in (-1, 0):
        logger.add_tabular_output(tmp_path / "progress.csv")
        dump_row(logger, {"Epoch": epoch})
        logger.reset()
    assert (tmp_path / "progress.csv").read_text().split() == ["Epoch", "-1", "0"]
    assert read_tb_scalars(tmp_path) == {"Epoch": [(0, -1), (1, 0)]}


def test_float32_keeps_host_format_and_second_table_gets_own_run(tmp_path):
    logger = RlkitLogger()
    install(logger)
    logger.add_tabular_output(tmp_path / "pretrain.csv")
    dump_row(logger, {"loss": np.float32(0.1), "large": np.float32(1e20)})
    assert logger.printed == [{"loss": "0.1", "large": "1e+20"}]
    assert set(read_tb_scalars(tmp_path / "pretrain_tb")) == {"loss", "large"}


STATS = {"x Mean": 2, "x Std": 1, "x Max": 3, "x Min": 1}


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (3, {"stat_prefix": "a "}, {"a x": 3}),
        (np.array(1.5), {}, {"x": 1.5}),
        ([], {}, {}),
        ([[], []], {}, {}),
        ((1, [1, 3]), {}, {"x_0": 1, **{"x_1" + k[1:]: v for k, v in STATS.items()}}),
        ([np.ones((1, 2)), [3], np.array([[3]])], {}, STATS),
        (np.array([[1, 3], [1], [3]], object), {}, STATS),
        (np.float16([0, 1000]), {"exclude_max_min": True}, {"x Mean": 500, "x Std": 500}),
        (np.ones(1), {"always_show_all_stats": False}, {"x": 1}),
        ([2], {"always_show_all_stats": False, "exclude_max_min": True}, {"x Mean": 2, "x Std": 0}),
    ],
)
def test_stats_match_expected_entries(data, options, expected):
    assert list(create_stats_ordered_dict("x", data, **options).items()) == list(expected.items())


def test_stats_accept_tensors_and_reject_non_numbers(torch):
    graph = torch.tensor([1, 3], dtype=torch.bfloat16, requires_grad=True)
    for data in (graph, list(graph), [graph, graph[:1], graph[1:]]):
        assert create_stats_ordered_dict("x", data) == STATS
    for data in ("text", None, [1, None]):
        with pytest.raises(InputError, match="'x'"):
            create_stats_ordered_dict("x", data)


def create_rollout_function(lengths, image):
    paths = (
        [{"image_desired_goal": image(0, 0), "image_observation": image(i, t)} for t in range(n)]
        for i, n in enumerate(lengths)
    )
    return lambda env, policy, max_path_length, render: {"full_observations": next(paths)}


def test_video_size_is_derived_from_frames(tmp_path):
    image = np.full(84 * 84 * 3, 0.5, "f4")
    dump_video(
        None,
        None,
        tmp_path / "v.mp4",
        create_rollout_function([100] * 18, lambda *_: image),
        horizon=100,
    )
    assert read_mp4_frames(tmp_path / "v.mp4").shape == (100, 3 * 252, 6 * 84, 3)


def test_grid_is_column_major_and_episodes_share_no_frames(tmp_path, monkeypatch):
    from safelog import video

    grids = []
    monkeypatch.setattr(video, "write", lambda _, e, fps, **o: grids.append(video.grid(e, **o)))
    rollout = create_rollout_function(
        [6, 4, 2, 4], lambda i, t: np.full((5, 5, 3), 60 * i + t, "u1")
    )
    dump_video(
        None, None, "", rollout, rows=2, columns=2, pad_length=1, pad_color=200, horizon=4, imsize=5
    )
    (grid,) = grids
    assert grid.shape == (6, 2 * 17, 2 * 7, 3)
    assert grid[:, 8, 3, 0].tolist() == [0, 1, 2, 3, 4, 5]
    assert grid[:, 17 + 8, 3, 0].tolist() == [60, 61, 62, 63, 31, 31]
    assert grid[:, 0, 7, 0].tolist() == [200, 200, 100, 100, 100, 100]


def test_flat_grayscale_images_produce_panels_and_pngs(tmp_path):
    env = types.SimpleNamespace(_reconstruct_img=lambda image: image * 5 - 1)
    flat = np.array([0, 1.01, 0.2, 0.4])
    options = {
        "rows": 1,
        "columns": 1,
        "horizon": 3,
        "imsize": 2,
        "dirname_to_save_images": tmp_path,
    }
    dump_video(
        env, None, tmp_path / "v.gif", create_rollout_function([2], lambda *_: flat), **options
    )
    panel, reconstruction = [[0, 51], [255, 102]], [[0, 0], [255, 255]]
    frames, durations = read_gif_frames(Image.open(tmp_path / "v.gif"))
    assert (frames[0, :, :, 0].tolist(), durations) == (panel * 2 + reconstruction, [40] * 3)
    directory = tmp_path / "rollouts" / "0"
    assert sorted(file.stem for file in directory.iterdir()) == ["0", "1", "goal", "z_goal"]
    assert (
        np.array(Image.open(directory / "1.png"))[..., 0].tolist() == (panel + reconstruction)[::-1]
    )


def test_wrong_imsize_raises_descriptive_error(tmp_path):
    with pytest.raises(InputError, match=r"episode 0, frame 0: .*48 values.*imsize=84"):
        dump_video(
            None,
            None,
            tmp_path / "v.mp4",
            create_rollout_function([2] * 18, lambda *_: np.zeros(48)),
        )
