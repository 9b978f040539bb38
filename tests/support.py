"""Test doubles, subprocess helpers, and third-party readers for safelog's output."""

import contextlib
import io
import json
import re
import socket
import struct
import subprocess
import sys
import textwrap
import time
import urllib.parse
import urllib.request
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from safelog.records import Scalars
from safelog.sinks import Sink

ROOT = Path(__file__).parent.parent


class MemorySink(Sink):
    def __init__(self):
        self.records = []
        self.error = None
        self.close_count = 0

    def write(self, record):
        if self.error:
            raise self.error
        self.records.append(record)

    def close(self):
        self.close_count += 1

    @property
    def points(self):
        rows = [record for record in self.records if isinstance(record, Scalars)]
        return [(key, row.step, value) for row in rows for key, value in row.values.items()]


class LazyFrames:
    """Like gym's LazyFrames: `len()` and indexing are inconsistent with `__array__`."""

    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self._array[..., index]


def parse_strict_json(text):
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(text, parse_constant=reject_constant)


def read_jsonl_rows(file):
    return [parse_strict_json(line) for line in Path(file).read_text(encoding="utf-8").splitlines()]


def load_events(directory):
    tag_types = ("scalars", "images", "histograms", "tensors", "audio")
    return EventAccumulator(str(directory), size_guidance=dict.fromkeys(tag_types, 0)).Reload()


def read_tb_scalars(directory):
    events = load_events(directory)
    return {
        tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def read_tb_hparams(directory):
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    content = load_events(directory).PluginTagToContent("hparams")["_hparams_/session_start_info"]
    hparams = HParamsPluginData.FromString(content).session_start_info.hparams
    return {name: getattr(hparam, hparam.WhichOneof("kind")) for name, hparam in hparams.items()}


def read_tb_image(directory, tag):
    return Image.open(io.BytesIO(load_events(directory).Images(tag)[-1].encoded_image_string))


def read_gif_frames(image):
    """Return the frames and their durations in milliseconds."""
    frames = [
        (np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(image)
    ]
    return np.stack([pixels for pixels, _ in frames]), [duration for _, duration in frames]


def read_mp4_frames(file):
    """PyAV 12 uses the file's colorspace tag only if `dst_colorspace` differs from it."""
    with av.open(str(file)) as video:
        frames = video.decode(video=0)
        return np.stack([f.to_ndarray(format="rgb24", dst_colorspace="ITU601") for f in frames])


def read_wandb_rows(directory):
    """Parse the history out of an offline run's log, which is in LevelDB's block format."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = Path(directory).glob("wandb/offline-run-*/*.wandb")
    data = file.read_bytes()
    offset = 7
    payload = b""
    rows = []
    while offset + 7 <= len(data):
        if -offset % 32768 in range(1, 7):
            offset += -offset % 32768
        _, length, record_type = struct.unpack_from("<IHB", data, offset)
        payload += data[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if record_type in (1, 4):
            items = Record.FromString(payload).history.item
            rows.append({i.key or ".".join(i.nested_key): json.loads(i.value_json) for i in items})
            payload = b""
    return [row for row in rows if row]


def run_python(code, *arguments, cwd=ROOT, check=True, timeout=120):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=timeout)
    assert result.returncode == 0 or not check, result.stderr
    return result


def build_torchrun_command(process_count):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={process_count}",
        *address,
    ]


def wait_until(get_actual, expected, timeout=30):
    deadline = time.monotonic() + timeout
    actual = get_actual()
    while actual != expected and time.monotonic() < deadline:
        time.sleep(0.05)
        actual = get_actual()
    assert actual == expected


@contextlib.contextmanager
def run_tensorboard_server(directory, load_fast):
    """Yield a function that fetches a run's (step, value) pairs from TensorBoard's HTTP API."""
    options = ["--host=127.0.0.1", "--port=0", "--reload_interval=1", f"--load_fast={load_fast}"]
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={directory}", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            matches = (re.search(r"http://127\S+", line) for line in server.stderr)
            address = next(filter(None, matches))[0]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def fetch_scalars(run, tag):
                query = urllib.parse.urlencode({"run": run, "tag": tag})
                try:
                    with opener.open(f"{address}data/plugin/scalars/scalars?{query}") as response:
                        return [(step, value) for _, step, value in json.load(response)]
                except OSError:
                    return None

            fetch_scalars.address = address
            yield fetch_scalars
        finally:
            server.kill()  # Its SIGTERM handler raises SystemExit, which a busy server can swallow.
