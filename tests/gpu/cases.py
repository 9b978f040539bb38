"""What safelog must do with CUDA tensors. Each case takes a device and an empty directory.

`python -m tests.gpu.cases DIRECTORY CASE...` runs cases on a GPU if there is one, and otherwise on
the simulator, which patches torch and so needs a process of its own.
"""

import contextlib
import gc
import json
import math
import multiprocessing
import pickle
import random
import sys
import threading
import time
import traceback
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

import safelog
from safelog.aggregate.reducers import REDUCERS
from safelog.devices import cuda_transfer
from safelog.validation import scalars
from safelog.video import EpisodeRecorder
from tests.episodes import VideoCollector, compute_episode_statistics, generate_steps
from tests.gpu import simulator


class CudaDevice:
    synchronize = staticmethod(torch.cuda.synchronize)

    def tensor(self, data, **options):
        return torch.tensor(data, device="cuda", **options)

    def enqueue_delay(self, seconds):
        torch.cuda._sleep(int(seconds * 1.8e9))

    def prepare_failure(self):
        """Load the kernel now, since that synchronizes."""
        self.false = self.tensor(False)
        torch._assert_async(self.tensor(True))

    def enqueue_failure(self):
        torch._assert_async(self.false)

    @contextlib.contextmanager
    def forbid_sync(self):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def capture_graph(self):
        return torch.cuda.graph(torch.cuda.CUDAGraph())


def read_points(directory, key):
    rows = map(json.loads, (directory / "metrics.jsonl").read_text().splitlines())
    return [(row["_step"], float(row[key])) for row in rows if key in row]


def read_values(directory, key):
    return list(safelog.read(directory, key)["value"])


def open_logger(directory, **options):
    return safelog.Logger(sinks=[safelog.sinks.JsonlSink(directory / "metrics.jsonl")], **options)


def assert_no_sync(gpu, run_calls):
    """Run `run_calls(0)` to load the kernels, and then `run_calls(1)` behind a busy device."""
    run_calls(0)
    gpu.synchronize()
    gpu.enqueue_delay(0.3)
    with gpu.forbid_sync():
        run_calls(1)
    assert not torch.cuda.current_stream().query(), "the calls waited for the device"


def check_values_are_exact_without_waiting(gpu, directory):
    counter = gpu.tensor(0.0)
    large = gpu.tensor(2**40 + 1)

    def run_calls(iteration):
        for step in range(20 * iteration, 20 * iteration + 20):
            counter.add_(1)
            flag = (counter > 30).reshape(1, 1)
            values = {"x": counter, "half": counter.half(), "large": large, "flag": flag, "host": 1}
            logger.log(values, step)

    with open_logger(directory) as logger:
        assert_no_sync(gpu, run_calls)
    expected = [(step, step + 1) for step in range(40)]
    assert read_points(directory, "x") == read_points(directory, "half") == expected
    assert read_points(directory, "large")[-1] == (39, 2**40 + 1)
    assert read_points(directory, "flag")[29:31] == [(29, 0), (30, 1)]


def check_first_call_in_inference_mode(gpu, directory):
    cuda_transfer._RING_BUFFER = cuda_transfer._RingBuffer()
    with open_logger(directory) as logger:
        with torch.inference_mode():
            logger.log({"x": gpu.tensor(1.0)}, 0)
        logger.log({"x": gpu.tensor(2.0)}, 1)
    assert read_points(directory, "x") == [(0, 1), (1, 2)]


def check_non_finite_values_and_the_sentinel_are_kept(gpu, directory):
    values = {
        "nan": gpu.tensor(math.nan, dtype=torch.float64),
        "inf": gpu.tensor(-math.inf),
        "sentinel": gpu.tensor(cuda_transfer._SENTINEL),
    }
    with warnings.catch_warnings(), open_logger(directory) as logger:
        warnings.simplefilter("ignore")
        logger.log(values, 0)
    assert math.isnan(read_points(directory, "nan")[0][1])
    assert read_points(directory, "inf") == [(0, -math.inf)]
    assert read_points(directory, "sentinel") == [(0, float(cuda_transfer._SENTINEL))]


def check_value_is_saved_within_a_second_with_no_later_call(gpu, directory):
    value = gpu.tensor(3.0)
    with open_logger(directory) as logger:
        assert_no_sync(gpu, lambda step: logger.log({"x": value}, step))
        gpu.synchronize()
        time.sleep(1)
        assert read_points(directory, "x") == [(0, 3), (1, 3)]


def check_key_stays_in_order_with_host_values(gpu, directory):
    value = gpu.tensor(1.0)

    def run_calls(iteration):
        logger.log({"x": value}, 2 * iteration)
        logger.log({"x": 2.0}, 2 * iteration + 1)

    with open_logger(directory) as logger:
        assert_no_sync(gpu, run_calls)
    assert read_points(directory, "x") == [(0, 1), (1, 2), (2, 1), (3, 2)]


def check_no_autograd_graph_is_kept(gpu, directory):
    leaf = gpu.tensor([2.0]).requires_grad_()
    leaf_reference = weakref.ref(leaf)
    loss = leaf * leaf
    tracker = safelog.EpisodeTracker()
    aggregator = safelog.Aggregator()
    with open_logger(directory) as logger:
        logger.log({"loss": loss}, 0)
        logger.log({"loss": loss, "again": loss}, 1)
        aggregator.extend({"loss": loss})
        tracker.update(loss, gpu.tensor([True]))
        del leaf, loss
        gc.collect()
        assert leaf_reference() is None
    assert read_points(directory, "loss") == [(0, 4), (1, 4)]
    assert aggregator.pop()["loss"] == tracker.pop()["return"] == 4


def check_wrong_shape_raises_at_the_call(gpu, directory):
    values = {"bad": gpu.tensor([1.0, 2.0]), "good": gpu.tensor(1.0)}
    raises = pytest.raises(safelog.InputError, match=r"'bad'.*shape \(2,\)")
    with open_logger(directory) as logger, gpu.forbid_sync(), raises:
        logger.log(values, 0)
    assert read_points(directory, "good") == [(0, 1)]


def check_one_transfer_for_each_dtype(gpu, directory):
    values = {f"key{index}": gpu.tensor(index if index % 2 else 0.5) for index in range(10)}
    step = gpu.tensor(2**60 + 1)
    sizes = []
    start_transfer = cuda_transfer.start_transfer

    def count_transfer(vector):
        sizes.append(vector.numel())
        return start_transfer(vector)

    with open_logger(directory) as logger, pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda_transfer, "start_transfer", count_transfer)
        logger.log(values, step)
    assert sorted(sizes) == [5, 6]
    assert read_points(directory, "key3") == [(2**60 + 1, 3)]


def check_int32_step_overflow_is_corrected(gpu, directory):
    steps = [index * 700_000_000 for index in range(9)]
    with pytest.warns(match="overflowed"), open_logger(directory) as logger:
        for step in np.array(steps).astype("i4").tolist():
            logger.log({"x": 1}, gpu.tensor(step, dtype=torch.int32))
    assert read_points(directory, "x") == [(step, 1) for step in steps]


def check_more_values_than_slots(gpu, directory):
    base = gpu.tensor(list(range(200)), dtype=torch.float64)
    keys = [f"key{index}" for index in range(200)]
    steps = range(cuda_transfer.SLOT_COUNT // 200 + 20)
    with open_logger(directory) as logger:
        for step in steps:
            if step % 200 == 0:
                gpu.enqueue_delay(0.3)
            logger.log(dict(zip(keys, (base + 1000 * step).unbind())), step)
    for index in (0, 77, 199):
        assert read_points(directory, f"key{index}") == [(s, 1000 * s + index) for s in steps]


def check_threads_keep_their_values(gpu, directory):
    def run_calls(index):
        counter = gpu.tensor(1e4 * index)
        for step in range(300):
            logger.log({f"key{index}": counter.add_(1)}, step)

    with open_logger(directory) as logger:
        threads = [threading.Thread(target=run_calls, args=[index]) for index in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    for index in range(4):
        expected = [(step, 1e4 * index + step + 1) for step in range(300)]
        assert read_points(directory, f"key{index}") == expected


def check_side_stream_values_are_exact(gpu, directory):
    side_stream = contextlib.nullcontext()  # The simulator has one stream.
    if isinstance(gpu, CudaDevice):
        side_stream = torch.cuda.stream(torch.cuda.Stream())
    with open_logger(directory) as logger, side_stream:
        value = gpu.tensor(131072.0, dtype=torch.bfloat16)
        gpu.enqueue_delay(0.2)
        logger.log({"x": value}, 0)
        value.zero_()
    assert read_points(directory, "x") == [(0, 131072)]


def check_graph_capture_is_refused_and_not_broken(gpu, directory):
    value = gpu.tensor(5.0)
    with open_logger(directory) as logger:
        value * 2
        gpu.enqueue_delay(0.2)
        logger.log({"x": value}, 0)
        with gpu.capture_graph():
            doubled = value * 2
            time.sleep(0.2)  # The polling thread runs meanwhile.
            with pytest.raises(safelog.InputError, match=r"'inside'.*graph"):
                logger.log({"inside": doubled}, 1)
        logger.log({"x": value}, 2)
    assert read_points(directory, "x") == [(0, 5), (2, 5)]
    assert not read_points(directory, "inside")


def check_forked_child_can_log(gpu, directory):
    def log_in_child():
        logger.log({"child": 1}, 0)
        logger.close()
        assert tracker.pop() == {}

    value = gpu.tensor([1.0])
    tracker = safelog.EpisodeTracker()
    tracker.update(value, value)
    with open_logger(directory) as logger:
        logger.log({"x": value}, 0)
        gpu.enqueue_delay(0.5)
        logger.log({"x": value}, 1)
        child = multiprocessing.get_context("fork").Process(target=log_in_child)
        child.start()
        child.join(20)
    assert child.exitcode == 0
    assert read_points(directory, "x") == [(0, 1), (1, 1)]
    assert tracker.pop()["episodes"] == 1


def check_aggregator_add_does_not_wait(gpu, directory):
    counter = gpu.tensor(0.0)
    weight = gpu.tensor(2.0)
    aggregator = safelog.Aggregator(reduce={"top": "max"})

    def run_calls(_iteration):
        for _ in range(10):
            aggregator.add({"x": counter.add_(1), "top": counter}, weight=weight)

    assert_no_sync(gpu, run_calls)
    assert aggregator.pop() == {"x": 10.5, "top": 20}


def check_aggregator_extend_matches_the_host(gpu, directory):
    rng = np.random.default_rng(0)
    values = rng.normal(1e4, 1, (6, 4096)).astype("f4")
    masks = rng.random((6, 4096)) < 0.01
    masks[[2, 5]] = False
    values[~masks] = np.nan
    tensors = [(gpu.tensor(v.tolist()), gpu.tensor(m.tolist())) for v, m in zip(values, masks)]
    on_device = safelog.Aggregator(reduce={"r": REDUCERS})
    on_host = safelog.Aggregator(reduce={"r": REDUCERS})

    def run_calls(iteration):
        for row, mask in tensors[3 * iteration : 3 * iteration + 3]:
            on_device.extend({"r": row, "s": row, "host": 1.0}, mask=mask)

    assert_no_sync(gpu, run_calls)
    for row, mask in zip(values, masks):
        on_host.extend({"r": row, "s": row, "host": 1.0}, mask=mask)
    assert on_device.pop() == pytest.approx(on_host.pop(), rel=1e-9)
    on_device.extend({"r": tensors[2][0]}, mask=tensors[2][1])
    assert on_device.pop() == {}


def check_device_and_host_inputs_give_the_same_files(gpu, directory):
    dtypes = [torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.bool]

    def log_random_calls(seed, name, create_tensor):
        rng = random.Random(seed)

        def create_value(data):
            dtype = rng.choice(dtypes)
            create = rng.choice([create_tensor, create_tensor, torch.tensor])
            is_nan = np.ndim(data) and dtype.is_floating_point and rng.random() < 0.3
            return create([math.nan, *data[1:]] if is_nan else data, dtype=dtype)

        aggregator = safelog.Aggregator({"a": REDUCERS}, skip_nan=bool(seed % 2))
        aggregator.add({"a": 0})
        with open_logger(directory / name) as logger:
            for step in range(60):
                keys = rng.sample("abcd", 2)
                values = {key: create_value(rng.randrange(99)) for key in keys}
                logger.log(values, rng.choice([step, create_tensor(step)]))
                aggregator.add(values, weight=create_value(rng.randrange(1, 4)))
                arrays = {key: create_value(rng.choices(range(99), k=5)) for key in keys}
                mask = create_tensor(rng.choices([True, False], k=5))
                aggregator.extend(arrays, rng.choice([None, mask]))
                if step % 5 == 4:
                    logger.log({"reduced": aggregator.pop()}, step)
        table = safelog.read(directory / name).sort_values("key", kind="stable")
        return list(zip(table["key"], table["step"])), list(table["value"])

    for seed in range(6):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is nan")
            device_points, device_values = log_random_calls(seed, f"device{seed}", gpu.tensor)
            host_points, host_values = log_random_calls(seed, f"host{seed}", torch.tensor)
        assert device_points == host_points
        assert device_values == pytest.approx(host_values, rel=1e-12, nan_ok=True)


def check_adapters_do_not_wait(gpu, directory):
    from safelog.adapters import tensorboardX, wandb
    from safelog.adapters.tensorboard import SummaryWriter

    counter = gpu.tensor(0.0)
    writer = SummaryWriter(directory / "torch")
    x_writer = tensorboardX.SummaryWriter(directory / "x")
    run = wandb.init(dir=directory / "wandb")

    def run_calls(iteration):
        for step in range(10 * iteration, 10 * iteration + 10):
            writer.add_scalar("x", counter.add_(1), step)
            writer.add_scalars("curves", {"y": counter}, step)
            x_writer.add_scalar("x", counter, step)
            run.log({"x": counter, "nested": {"y": counter.reshape(1)}})

    assert_no_sync(gpu, run_calls)
    writer.close()
    x_writer.close()
    run.finish()
    for name, key in [("torch", "x"), ("torch", "curves/y"), ("x", "x"), ("wandb", "nested.y")]:
        assert read_values(directory / name, key) == list(range(1, 21))
    assert run.summary["x"] == 20


def check_recorder_of_rows_does_not_wait(gpu, directory):
    """This is the base of the Stable-Baselines3 adapter's logger."""
    from safelog.adapters.kit import Recorder

    counter = gpu.tensor(0)
    recorder = Recorder()

    def run_calls(_iteration):
        recorder.record_mean("mean", counter.add_(1))
        recorder.record("last", counter)
        recorder.record("replaced", counter)
        recorder.record("replaced", "text")

    assert_no_sync(gpu, run_calls)
    assert recorder.name_to_value == {"mean": 1.5, "last": 2, "replaced": "text"}
    assert type(recorder.name_to_value["last"]) is int


def check_lightning_logger_does_not_wait(gpu, directory):
    from safelog.adapters.lightning import Logger

    value = gpu.tensor(2.0)
    logger = Logger(directory)
    assert_no_sync(gpu, lambda step: logger.log_metrics({"x": value}, step))
    logger.finalize("success")
    assert read_values(directory, "x") == [2, 2]


def check_torchrl_logger_does_not_wait(gpu, directory):
    from safelog.adapters.torchrl import Logger

    value = gpu.tensor(2.0)
    logger = Logger("run", directory)

    def run_calls(step):
        logger.log_scalar("x", value, step)

    assert_no_sync(gpu, run_calls)
    logger.experiment.close()
    assert read_values(directory, "x") == [2, 2]


def check_tracker_is_exact_without_waiting(gpu, directory):
    steps = generate_steps(seed=0, step_count=280, keys=["return", "terms/speed"])
    tensors = [
        ({key: gpu.tensor(row.tolist()) for key, row in rewards.items()}, gpu.tensor(d.tolist()))
        for rewards, d in steps
    ]
    tracker = safelog.EpisodeTracker({"return": REDUCERS})

    def run_calls(iteration):
        for rewards, dones in tensors[70 * iteration : 70 * iteration + 70]:
            tracker.update(rewards, dones)
            dones.zero_()  # An environment reuses its buffers.

    assert_no_sync(gpu, run_calls)
    tracker = pickle.loads(pickle.dumps(tracker))
    run_calls(2)
    for rewards, dones in steps[210:]:  # It can move to the host.
        tracker.update(rewards, dones)
    assert tracker.pop() == pytest.approx(compute_episode_statistics(steps), rel=1e-12)
    assert tracker.pop() == {}


def check_recorder_copies_only_the_chosen_frames(gpu, directory):
    frames = gpu.tensor(np.arange(8).repeat(48).reshape(8, 4, 4, 3).tolist(), dtype=torch.uint8)
    dones = [gpu.tensor([step % 3 == 0] * 8) for step in range(20)]
    recorder = EpisodeRecorder(logger := VideoCollector(), "video", every=10, episodes=2)
    assert_no_sync(gpu, lambda index: recorder.update(lambda: frames, dones[1 + index], 1 + index))
    copied_sizes = []
    copy_to_host = scalars._torch_to_array

    def count_copy(tensor):
        copied_sizes.append(tensor.numel())
        return copy_to_host(tensor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scalars, "_torch_to_array", count_copy)
        for step in range(3, 20):
            recorder.update(lambda: frames, dones[step], step)
    assert logger.videos == [(10, [[0, 0, 0], [1, 1, 1]])]
    assert set(copied_sizes) == {2, 48}


def exit_without_close(gpu, directory):
    logger = open_logger(directory)
    value = gpu.tensor(1.0)
    logger.log({"x": value}, 0)
    gpu.enqueue_delay(0.5)
    logger.log({"x": value}, 1)
    return logger


def exit_after_device_error(gpu, directory):
    gpu.prepare_failure()
    value = gpu.tensor(1.0)
    logger = exit_without_close(gpu, directory)
    gpu.enqueue_failure()
    logger.log({"x": value}, 2)
    gpu.synchronize()


if __name__ == "__main__":
    device = CudaDevice() if torch.cuda.is_available() else simulator.install()
    root = Path(sys.argv[1])
    for name in sys.argv[2:]:
        (root / name).mkdir()
        try:
            kept_until_exit = globals()[name](device, root / name)
            (root / f"{name}.result").write_text("passed")
        except BaseException:
            (root / f"{name}.result").write_text(traceback.format_exc())
            if name.startswith("exit_"):
                raise
