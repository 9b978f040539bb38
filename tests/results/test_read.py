import base64
import json
import math
import os
import pickle
import random
import shutil
import warnings

import numpy as np
import pytest

import safelog
from safelog import InputError, Logger, SafelogWarning, read
from safelog.adapters.tensorboard import SummaryWriter
from safelog.formats.events import encode_record
from safelog.sinks import CsvSink, TensorBoardSink
from tests.support import ROOT, run_python

PUBLIC_RUNS = ROOT.parent / "shared" / "runs"


def get_points(table):
    return list(zip(table["key"], table["step"], table["value"]))


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_format_1_run_directory_is_read_completely(tmp_path):
    table = read(ROOT / "tests" / "format_1")
    assert list(table.columns) == ["run", "key", "step", "time", "value"]
    assert [
        (run, key, step, str(value))
        for run, (key, step, value) in zip(table["run"], get_points(table))
    ] == [
        ("format_1", "loss", 0, "0.1"),
        ("format_1", "eval/return", 0, "nan"),
        ("format_1", "eval/return", 10, "-inf"),
        ("format_1", "loss", 10, "0.3"),
        ("format_1", "eval/return", 5, "7.0"),
        ("format_1/rank-1", "loss", 0, "0.5"),
    ]
    assert table.attrs["configs"]["format_1"] == {"lr": 0.001, "steps": 20, "hf_token": "***"}
    copy = shutil.copytree(ROOT / "tests" / "format_1", tmp_path / "run")
    with Logger(copy) as logger:
        logger.log({"loss": 1}, 20)
    assert len(read(copy)) == 7


def test_active_run_is_read_without_duplicates_at_full_precision(tmp_path):
    with Logger(tmp_path / "run") as logger:
        for step in range(10_000):
            logger.log({"b": step / 7, "a": 1}, step, wall_time=5)
        table = read(tmp_path)
    expected = []
    for step in range(10_000):
        expected += [("b", step, step / 7), ("a", step, 1)]
    assert get_points(table) == expected
    assert set(table["run"]) == {"run"}
    assert set(table["time"]) == {5}
    assert len(read(next(tmp_path.rglob("*tfevents*")))) == 20_000
    assert len(read(tmp_path, "a")) == len(read(tmp_path, ["a"])) == 10_000


@pytest.mark.parametrize("is_csv", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_resume_supersedes_per_key_and_reopen_does_not(tmp_path, seed, is_csv):
    rng = random.Random(seed)
    expected = []
    for attempt in range(5):
        resume = rng.random() < 0.6
        started = set()
        sinks = [CsvSink(tmp_path / "m.csv")] if is_csv else None
        with Logger(tmp_path, sinks=sinks, resume=resume) as logger:
            for _ in range(rng.randrange(6)):
                key = rng.choice("abc")
                step = rng.randrange(10)
                logger.log({key: attempt}, step)
                earlier = [point for point in expected if point[0] == key and point[2] < attempt]
                superseded = []
                if resume and step == 0:  # A point at step 0 supersedes only step 0.
                    superseded = [point for point in earlier if point[1] == 0]
                elif resume and key not in started:
                    superseded = [point for point in earlier if point[1] >= step]
                expected = [point for point in expected if point not in superseded]
                if step:
                    started.add(key)
                expected.append((key, step, attempt))
    assert get_points(read(tmp_path)) == expected


def test_truncated_line_does_not_affect_other_lines(tmp_path):
    write_file(tmp_path / "metrics.jsonl", '{"_step":0,"a":1}\n{"_step":1,"a":1.2')
    with Logger(tmp_path) as logger:
        logger.log({"a": 3}, 2)
    with pytest.warns(SafelogWarning, match="metrics.jsonl: line 2"):
        assert get_points(read(tmp_path)) == [("a", 0, 1), ("a", 2, 3)]


def test_event_reader_handles_purges_tensors_and_corrupt_records(tmp_path):
    for purge_step in (None, 1):
        with SummaryWriter(tmp_path, purge_step=purge_step) as writer:
            writer.add_scalar("zero", 0, 0 if purge_step is None else 1)
            writer.add_scalar("double", 0.1, 2, new_style=True, double_precision=True)
            writer.add_text("text", "no scalar", 0)
    first = min(tmp_path.glob("events*"))
    header = first.read_bytes()[:40]
    rest = first.read_bytes()[40:]
    first.write_bytes(header + rest[:20] + bytes(9000) + encode_record(b"\xff") + rest + rest[:20])
    with pytest.warns(SafelogWarning, match=first.name):
        assert get_points(read(tmp_path)) == [("zero", 0, 0), ("zero", 1, 0), ("double", 2, 0.1)]


def test_series_is_read_from_file_with_highest_point_count(tmp_path):
    write_file(
        tmp_path / "info.json", '{"a": [1, 2], "a_T": [0, 1], "b": [1], "b_T": [0], "name": "x"}'
    )
    series = {"steps": [0, 1], "values": [1, 5], "timestamps": ["2027-01-01T00:00:00.5"] * 2}
    write_file(tmp_path / "metrics.json", json.dumps({"b": series}))
    with Logger(sinks=[TensorBoardSink(tmp_path)]) as logger:
        logger.log({"a": 1, "b": 1, "c": 3}, 0)
    table = read(tmp_path)
    assert sorted(get_points(table)) == [
        ("a", 0, 1),
        ("a", 1, 2),
        ("b", 0, 1),
        ("b", 1, 5),
        ("c", 0, 3),
    ]
    assert set(table["time"][table["key"] == "b"]) == {1798761600.5}


def test_files_named_by_seed_are_separate_runs(tmp_path):
    for seed in (1, 2):
        write_file(tmp_path / f"seed{seed}.jsonl", f'{{"_step":0,"a":{seed}}}\n')
    assert list(read(tmp_path)["run"]) == ["seed1", "seed2"]


def test_sacred_pickled_values_are_decoded(tmp_path, torch):
    flatten = pytest.importorskip("sacred.serializer").flatten
    dtypes = [torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
    values = [torch.tensor(1, dtype=dtype) for dtype in dtypes]
    values += [
        torch.tensor([0, 2.5])[1],
        torch.nn.Parameter(torch.tensor([3.0])),
        np.float32(4),
        np.ones(1),
    ]
    data = base64.b64encode(np.float64(6).tobytes()).decode()
    dtype = {
        "py/reduce": [
            {"py/type": "numpy.dtype"},
            {"py/tuple": ["f8", 0, 1]},
            {"py/tuple": [3, "<"]},
        ]
    }
    scalar = [
        {"py/function": "numpy.core.multiarray.scalar"},
        {"py/tuple": [dtype, {"py/b64": data}]},
    ]
    entries = [*flatten(values), {"py/reduce": scalar}, {"py/id": 1}, flatten(torch.ones(2))]
    write_file(
        tmp_path / "info.json", json.dumps({"x": entries, "x_T": list(range(13)), "loose": [1]})
    )
    with pytest.warns(SafelogWarning, match="'x': 2 of its 13 .*'loose': it has no list of steps"):
        assert list(read(tmp_path)["value"]) == [1] * 6 + [2.5, 3, 4, 1, 6]


def test_reading_pickled_values_executes_no_code(tmp_path):
    class MkdirOnUnpickle:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    blob = {"py/b64": base64.b64encode(pickle.dumps(MkdirOnUnpickle()) * 5).decode()}
    storage = {
        "py/reduce": [{"py/function": "torch.storage._load_from_bytes"}, {"py/tuple": [blob]}]
    }
    tensor = [
        {"py/function": "torch._utils._rebuild_tensor_v2"},
        {"py/tuple": [storage, 0, {"py/tuple": []}]},
    ]
    call = [{"py/function": "os.mkdir"}, {"py/tuple": [str(tmp_path / "marker")]}]
    write_file(
        tmp_path / "info.json",
        json.dumps({"x": [{"py/reduce": tensor}, {"py/reduce": call}], "x_T": [0, 1]}),
    )
    with pytest.warns(SafelogWarning, match="2 of its 2"):
        assert read(tmp_path).empty
    assert not (tmp_path / "marker").exists()


def test_truncated_json_yields_prefix_of_points(tmp_path):
    text = json.dumps(
        {'a,"[': [1.25, 2.5], 'a,"[_T': [100, 200], "b": [{"value": 3.75}], "b_T": [300]}
    )
    expected = [('a,"[', 100, 1.25), ('a,"[', 200, 2.5), ("b", 300, 3.75)]
    counts = []
    for length in range(len(text)):
        with pytest.warns(SafelogWarning, match="info.json"):
            actual = get_points(read(write_file(tmp_path / "info.json", text[:length])))
        assert actual == expected[: len(actual)]
        counts.append(len(actual))
    assert sorted(set(counts)) == [0, 1, 2, 3]


CSV = "loss,time/total_timesteps,note\n0.5,1000,hi\n,2000,\n-0.25,3000,there\n"


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";").replace(".", ","),
        "sep=;\n" + CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        CSV.replace(",", ", ").replace("\n", ",,\n") + ",,,,\n\n",
        CSV.replace("-", "\N{MINUS SIGN}"),
        "My results\n\n" + CSV.rstrip(),
        CSV.replace("1000", "1.00E+03").replace("0.5", "\"tensor(0.5, device='cuda:0')\""),
        CSV.replace("\n,", "\n" + CSV.splitlines()[0] + "\n,").replace(
            "-0.25", "np.float64(-0.25)"
        ),
    ],
)
def test_csv_dialects_parse_identically(tmp_path, text):
    assert get_points(read(write_file(tmp_path / "progress.csv", text))) == [
        ("loss", 1000, 0.5),
        ("loss", 3000, -0.25),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("0.5", '"1,234"'), "'1,234' on line 2"),
        (CSV.replace(",", ";").replace("0.5", "1,234"), "'1,234' on line 2"),
        (CSV.replace(",", ";").replace(".", ",").replace("1000", "1.000"), "'1.000' on line 2"),
        (CSV.replace("0.5", "50%"), "'50%' on line 2"),
        (CSV.replace("hi", "a,b"), "line 2: more cells"),
        (CSV.replace("1000", "Total"), "line 2: no whole number"),
        (CSV.replace("0.5", "") + "0.1,40", "line 5: cut short"),
    ],
)
def test_ambiguous_cell_is_skipped_with_warning(tmp_path, text, message):
    with pytest.warns(SafelogWarning, match=message):
        assert get_points(read(write_file(tmp_path / "progress.csv", text))) == [
            ("loss", 3000, -0.25)
        ]


def test_possibly_truncated_last_cell_is_skipped(tmp_path):
    for header, remaining in [("steps,a,b", [("a", 2, 3)]), ("a,b,steps", [])]:
        write_file(tmp_path / "progress.csv", f"{header}\n1,1,1\n2,3,12")
        with pytest.warns(SafelogWarning, match="line 3: its last cell, '12', is left out"):
            assert get_points(read(tmp_path)) == [("a", 1, 1), ("b", 1, 1), *remaining]


def test_keys_with_comment_characters_are_preserved(tmp_path):
    write_file(tmp_path / "progress.csv", "% time spent exploring,steps,# lives\n5,1,2\n")
    assert get_points(read(tmp_path)) == [("% time spent exploring", 1, 5), ("# lives", 1, 2)]
    write_file(tmp_path / "progress.csv", "# steps,a\n1,2\n")
    assert get_points(read(tmp_path)) == [("a", 1, 2)]


def test_unknown_step_column_raises_and_suggests_step_key(tmp_path):
    write_file(tmp_path / "progress.csv", "frames,a\n5,1\n")
    with pytest.raises(InputError, match=r"'frames', 'a'.*step_key="):
        read(tmp_path)
    assert get_points(read(tmp_path, step_key="frames")) == [("a", 5, 1)]


def test_monitor_files_are_joined_by_time(tmp_path):
    write_file(tmp_path / "0.monitor.csv", '#{"t_start": 100.0}\nr,l,t\n1,10,1\n3,30,9\n')
    write_file(tmp_path / "1.monitor.csv", '#{"t_start": 104.0}\nr,l,t\n2,20,1\n')
    assert get_points(read(tmp_path, "r")) == [("r", 10, 1), ("r", 30, 2), ("r", 60, 3)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("info.json", "[" * 10**6),
        ("metrics.json", b"\0\0"),
        ("progress.csv", CSV.encode("utf-16")),
        ("metrics.jsonl", "[" * 10**6),
        ("x.tfevents", "words, and more words"),
        ("safelog.json", "{"),
    ],
    ids=range(6),
)
def test_corrupt_run_does_not_affect_other_runs(tmp_path, name, content):
    write_file(tmp_path / "bad" / name, content)
    write_file(tmp_path / "good" / "progress.csv", CSV)
    (tmp_path / "good" / "loop").symlink_to(tmp_path)
    with pytest.warns(SafelogWarning, match=name):
        assert list(read(tmp_path)["run"]) == ["good"] * 2


def test_invalid_path_key_or_file_size_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="no runs"):
        read(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        read(tmp_path / "nothing")
    with pytest.raises(InputError, match="did you mean 'loss'"):
        read(write_file(tmp_path / "progress.csv", CSV), "los")
    os.truncate(tmp_path / "progress.csv", 5 << 30)
    with pytest.raises(InputError, match="limit is 4 GiB"):
        read(tmp_path / "progress.csv")


def load_sample_files():
    events = next((ROOT / "tests" / "format_1").glob("*tfevents*"))
    return {
        "metrics.jsonl": (ROOT / "tests" / "format_1" / "metrics.jsonl").read_bytes(),
        "x.tfevents": events.read_bytes(),
        "info.json": (ROOT / "tests" / "results" / "pickled_info.json").read_bytes(),
        "metrics.json": b'{"a": {"steps": [0, 1], "timestamps": ["2027-01-01T00:00:00", "x"], '
        b'"values": [1, NaN]}}',
        "progress.csv": CSV.encode(),
        "progress.json": b'{"steps": 1, "a": NaN, "b": [1, 2]}\n{"steps": 2, "a": true}\n',
        "monitor.csv": b'#{"t_start": 1.5}\nr,l,t\n1,10,1\n3,30,9\n',
        "config.json": b'{"seed": 1, "a": {"b": [1, "x"]}}',
    }


@pytest.mark.parametrize("sample_index", range(8))
def test_fuzzed_files_cause_only_input_error_or_safelog_warning(tmp_path, sample_index):
    name, original = list(load_sample_files().items())[sample_index]
    rng = random.Random(sample_index)
    outcomes = set()
    write_file(tmp_path / "run.json", "{}")
    fragments = [
        *(bytes([b]) for b in b'"\n\r,;[]{}:-.e\\\0\xff'),
        b"9" * 30,
        b"1e999",
        b"null",
        b"NaN",
        b"[]",
        b"{}",
    ]
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", "150"))):
        data = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data) + 1)
            data[start : start + rng.choice([0, 1, 1, 4, 999])] = rng.choice(
                [*fragments, b"", rng.choice("aA1").encode()]
            )
        if name == "x.tfevents" and rng.random() < 0.5:  # Corrupt data, valid checksum.
            data = (
                encode_record(bytes(data[rng.choice([12, 52]) :][: rng.randrange(200)])) + original
            )
        write_file(tmp_path / name, bytes(data))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                read(tmp_path)
            except InputError:
                outcomes.add(InputError)
        outcomes.update(warning.category for warning in caught)
    assert outcomes - {InputError} == {SafelogWarning}


@pytest.mark.skipif(not PUBLIC_RUNS.exists(), reason="the public result files are missing")
@pytest.mark.filterwarnings("ignore:.*sacred-2")
def test_public_runs_match_expected_summaries():
    table = safelog.read(PUBLIC_RUNS)
    for name, run in json.loads((PUBLIC_RUNS / "expected.json").read_text()).items():
        checks = [(table[table["run"] == name], run["keys"])]
        if "keys_last_file" in run:
            checks.append((read(max((PUBLIC_RUNS / name).iterdir())), run["keys_last_file"]))
        for actual, expected_by_key in checks:
            assert set(actual["key"]) == set(expected_by_key)
            for key, series in actual.groupby("key"):
                steps = list(series["step"])
                values = list(series["value"])
                summary = [
                    len(steps),
                    steps[0],
                    steps[-1],
                    values[-1],
                    sum(filter(math.isfinite, values)),
                ]
                expected_summary = [
                    float(expected_by_key[key][n])
                    for n in ("n", "first_step", "last_step", "last_value", "sum")
                ]
                assert summary == pytest.approx(expected_summary, rel=1e-12, nan_ok=True), (
                    name,
                    key,
                )


def test_event_files_are_read_without_tensorboard(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("a", 2, 1)
    code = """
        import sys, safelog
        sys.modules["tensorboard"] = None
        print(list(safelog.read(sys.argv[1])["value"]))
    """
    assert run_python(code, tmp_path).stdout == "[2.0]\n"


@pytest.mark.parametrize("is_packed", [False, True])
def test_tensor_scalars_of_every_real_dtype_are_decoded(tmp_path, is_packed):
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.compat.proto.tensor_pb2 import TensorProto
    from tensorboard.util.tensor_util import make_tensor_proto

    numbers = [np.array(3, code) for code in ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2")]
    tensors = [make_tensor_proto(number) for number in numbers]
    tensors.append(TensorProto(dtype="DT_BFLOAT16", half_val=[0x4040]))
    if is_packed:
        contents = [*(number.tobytes() for number in numbers), b"\x40\x40"]
        tensors = [TensorProto(dtype=t.dtype, tensor_content=c) for t, c in zip(tensors, contents)]
    with SummaryWriter(tmp_path) as writer:
        for step, tensor in enumerate(tensors):
            summary = Summary()
            summary.value.add(tag="a", tensor=tensor).metadata.plugin_data.plugin_name = "scalars"
            writer.file_writer.add_summary(summary, step)
    assert list(safelog.read(tmp_path)["value"]) == [3] * 10


def write_random_events(directory, seed):
    """Write scalar, tensor and text events in random order, and return the expected points."""
    rng = np.random.default_rng(seed)
    points = []
    tags = ["a", "b", "ab", "ba", "é\x15", "a\x15a", "x" * 200, *map(str, range(100, 140))]
    with SummaryWriter(directory) as writer:
        for _ in range(3000):
            step = int(rng.choice([0, 5, 300, 2**40, -3]) + rng.integers(3))
            event_tags = rng.choice(
                tags[: rng.choice([4, 7, 47])], rng.integers(1, 4), replace=False
            )
            values = {
                str(tag): float(rng.choice([0, 21, rng.integers(99) / 4])) for tag in event_tags
            }
            random_value = rng.random()
            if random_value < 0.05:
                writer.add_text("t", "\x15" * 9, step)
                continue
            if random_value < 0.15:
                for tag, value in values.items():
                    writer.add_scalar(tag, value, step, new_style=True)
            else:
                writer._safelog.log(values, step)
            points += [[tag, step, value] for tag, value in values.items()]
    return points


@pytest.mark.parametrize("seed", range(3))
def test_bulk_decoding_gives_every_event_in_order(tmp_path, seed, monkeypatch):
    monkeypatch.setattr("safelog.formats.events._MAX_BATCH_BYTES", 50_000)
    points = write_random_events(tmp_path, seed)
    assert safelog.read(tmp_path)[["key", "step", "value"]].values.tolist() == points
    selected = safelog.read(tmp_path, "ab")[["key", "step", "value"]].values.tolist()
    assert selected == [point for point in points if point[0] == "ab"]


def test_events_are_skipped_only_if_the_jsonl_repeats_them(tmp_path, monkeypatch):
    from safelog.results.loading.readers import events

    batches = []
    add_batch = events._add_batch

    def record_batch(*arguments):
        batches.append(arguments)
        add_batch(*arguments)

    monkeypatch.setattr(events, "_add_batch", record_batch)
    with safelog.Logger(tmp_path) as logger:
        for step in range(10_000):
            logger.log({"a": step}, step)
    assert len(safelog.read(tmp_path)) == 10_000
    assert batches == []
    file = tmp_path / "metrics.jsonl"
    lines = file.read_bytes().splitlines(keepends=True)
    for remaining in (lines[:-1], lines[1:], [*lines[:50], b"{damaged\n", *lines[51:]]):
        file.write_bytes(b"".join(remaining))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert len(safelog.read(tmp_path)) == 10_000


@pytest.mark.filterwarnings("ignore:.* is (nan|-?inf)")
def test_csv_round_trip_is_bit_exact_and_distinguishes_nan_from_blank(tmp_path):
    values = np.random.default_rng(0).integers(2**63, size=500).view("f8").tolist()
    values += [np.nan, -np.inf]
    points = [["ab"[index % 2], 2**60 + index, value] for index, value in enumerate(values)]
    with safelog.Logger(sinks=[safelog.sinks.CsvSink(tmp_path / "m.csv")]) as logger:
        for key, step, value in points:
            logger.log({key: value}, step)
    actual = safelog.read(tmp_path)[["key", "step", "value"]].values.tolist()
    assert repr(actual) == repr(points)
