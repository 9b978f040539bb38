import numpy as np
import pytest

from safelog import InputError
from safelog.arrays import concat, conform, pad, stack
from tests.support import LazyFrames


def create_object_array(*items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def test_lazy_frames_are_stacked_and_conformed():
    """Reproduces openai/baselines issue 892."""
    frames = np.arange(84 * 84 * 4).reshape(84, 84, 4).astype("u1")
    stacked = stack([LazyFrames(frames)])
    assert stacked.dtype == np.uint8
    assert np.array_equal(stacked, frames[None])
    for source in (
        LazyFrames(frames),
        [LazyFrames(frames)],
        stacked,
        stacked[None],
        frames[..., None],
    ):
        assert np.array_equal(conform(source, (None, 84, 84, 4)), frames[None])
    with pytest.raises(InputError, match=r"\(4, 84, 84\).*channels-first"):
        conform(np.zeros((4, 84, 84)), (None, 84, 84, 4))


def test_concat_flattens_ragged_and_regular_episodes():
    """The episodes have the layout of baselines' GAIL data set."""
    ragged = create_object_array(np.ones((1000, 17), "f4"), np.zeros((412, 17), "f4"))
    joined = concat(ragged, flatten=True)
    assert (joined.shape, joined.dtype, joined.sum()) == ((1412, 17), np.float32, 17_000)
    regular = np.arange(3 * 5 * 17).reshape(3, 5, 17)
    assert np.array_equal(concat(regular, flatten=True), regular.reshape(15, 17))
    assert concat(np.ones((3, 5)), flatten=True).shape == (15, 1)


@pytest.mark.parametrize("outlier_index", [0, 7])
def test_shape_error_reports_field_item_and_both_shapes(outlier_index):
    """Reproduces Animal-AI issue 32."""
    actions = [np.zeros((1, 129) if index == outlier_index else 1) for index in range(9)]
    with pytest.raises(
        InputError, match=rf"'actions': item {outlier_index} has shape \(1, 129\), unlike \(1,\)"
    ):
        stack({"masks": [1.0] * 9, "actions": actions})


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([np.zeros(3), np.zeros(11)], "item 1 .* axis 0 is 11 against 3"),
        ([(np.zeros(8), {}), np.zeros(8)], r"item 0 looks like an \(observation, info\) pair"),
        (
            [{"a": 1}] * 199 + [{"a": 1, "b": 2}],
            r"'b': missing from 199 items \(0, 1, 2, \.\.\., 198\)",
        ),
        ([{"o": {"x": [1, 2]}}, {"o": {"x": [1]}}], "'o/x': item 1"),
        ([[[1], [1, 2]], [[1], [1]]], "'item 0': item 1"),
        ([1.0, None], "item 1 is None"),
        ([1.0, 2.0, "3"], "item 2 has dtype"),
        ([np.ones(1), np.array(["a"])], "dtype"),
        ([{"a": 1}, {"a": 1}, 3], "item 2 is not a mapping"),
        ([np.ones(1), np.ma.array([1], mask=True)], "item 1: .*masked"),
        ([], "got none"),
        (3, "sequence"),
    ],
)
def test_invalid_items_raise_descriptive_error(items, message):
    with pytest.raises(InputError, match=message):
        stack(items)


def test_self_referential_input_raises():
    loop = []
    loop.append(loop)
    with pytest.raises(InputError, match="nests"):
        stack(loop)


def test_stack_copies_items_when_generator_reuses_buffer():
    def generate_steps():
        step = {"obs": np.zeros(1)}
        for _ in range(3):
            step["obs"] += 1
            yield step

    assert stack(generate_steps())["obs"].tolist() == [[1], [2], [3]]


def test_concat_checks_shapes_before_it_flattens():
    with pytest.raises(InputError, match="item 1"):
        concat([np.zeros((2, 3, 4)), np.zeros((2, 4, 3))], flatten=True)


def test_pad_returns_mask_and_validates_value_and_lengths():
    padded, mask = pad([np.ones((5, 3, 8, 8), "u1"), np.ones((2, 3, 8, 8), "u1")])
    assert (padded.shape, padded.dtype) == ((2, 5, 3, 8, 8), np.uint8)
    assert mask.tolist() == [[True] * 5, [True] * 2 + [False] * 3]
    assert np.array_equal(padded[:, :, 0, 0, 0], mask)
    assert pad([[1, 2], [3]], value=-1)[0].tolist() == [[1, 2], [3, -1]]
    with pytest.raises(InputError, match="doesn't fit dtype"):
        pad([np.ones(2, "u1")], value=-1)
    with pytest.raises(InputError, match="doesn't fit dtype"):
        pad([np.ones(2, "f2")], value=-1e9)
    with pytest.raises(InputError, match="one mask"):
        pad([{"obs": [1, 2], "reward": [1]}])


@pytest.mark.parametrize("seed", range(10))
def test_padding_and_masking_equals_concatenating(seed):
    rng = np.random.default_rng(seed)
    dtype = rng.choice(["u1", "f2", "i4", "?"])
    shape = rng.integers(1, 4, size=seed % 3)
    arrays = [
        rng.integers(9, size=(n, *shape)).astype(dtype) for n in [1, *rng.integers(5, size=4)]
    ]
    converters = [lambda a: a, list, lambda a: create_object_array(*a), LazyFrames]
    episodes = [{"obs": {"x": converters[rng.integers(4)](array)}} for array in arrays]
    padded, mask = pad(episodes)
    joined = concat(iter(episodes))
    for result in (padded["obs"]["x"][mask], joined["obs"]["x"]):
        assert result.dtype == dtype
        assert np.array_equal(result, np.concatenate(arrays))


def test_torch_and_jax_tensors_are_converted(torch, jax):
    graph = torch.ones(2, requires_grad=True) * 2
    assert stack([graph, graph]).tolist() == [[2, 2]] * 2
    assert stack([graph, jax.numpy.ones(2)]).dtype == np.float32
    mixed_dtypes = [torch.tensor(100001), torch.tensor(1, dtype=torch.bfloat16)]
    assert stack(mixed_dtypes).tolist() == [100001, 1]
    assert concat([[graph], [graph, graph]]).shape == (3, 2)
    with pytest.raises(InputError, match="item 1"):
        stack([graph, graph[:1]])


def test_conform_rejects_ambiguous_or_transposed_shapes():
    assert conform(np.ones(5), (None, 1)).shape == (5, 1)
    assert conform(3.0, (1, 1)).shape == (1, 1)
    with pytest.raises(InputError, match="both"):
        conform(np.ones(5), (None, None, 1))
    with pytest.raises(InputError, match=r"got \(2, 3\)"):
        conform(np.ones((2, 3)), (3, 2))


@pytest.mark.parametrize("container", [list, iter])
def test_tensordicts_are_joined_into_dict_of_arrays(torch, container):
    tensordict = pytest.importorskip("tensordict")
    step = tensordict.TensorDict({"obs": torch.ones(3, 2), ("next", "r"): torch.zeros(3)}, [3])
    stacked = stack(container([step, step]))
    assert (stacked["obs"].shape, stacked["next"]["r"].tolist()) == ((2, 3, 2), [[0] * 3] * 2)
    assert concat(container([step, step[:1]]))["obs"].shape == (4, 2)
    assert stack([step[0], step[1]])["next"]["r"].shape == (2,)
