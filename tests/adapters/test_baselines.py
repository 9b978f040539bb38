import numpy as np
import pytest

from safelog import SafelogWarning
from safelog.adapters.baselines import install
from tests.stand_ins import baselines_module
from tests.support import read_jsonl_rows, read_tb_scalars


@pytest.fixture
def module():
    return baselines_module()


def dump_row(logger, **values):
    for key, value in values.items():
        logger.logkv(key, value)
    logger.dumpkvs()


def test_numpy_values_are_converted_in_every_file(tmp_path, module):
    install(module)
    install(module)
    logger = module.configure(tmp_path, ["csv", "json", "log", "tensorboard"])
    for value in (np.float16(60000), np.array([60000.0]), None, 0):
        logger.logkv_mean("mean", value)
    dump_row(logger, total_timesteps=np.int64(64), text="a,b", vector=np.arange(2))
    assert (
        tmp_path / "progress.csv"
    ).read_text() == 'mean,text,total_timesteps,vector\n40000.0,"a,b",64,[0 1]\n'
    assert read_jsonl_rows(tmp_path / "progress.json")[0]["vector"] == [0, 1]
    assert "4e+04" in (tmp_path / "log.txt").read_text()
    assert read_tb_scalars(tmp_path / "tb") == {
        "mean": [(64, 40000)],
        "total_timesteps": [(64, 64)],
    }


def test_install_patches_configured_logger_and_reconfigure_appends(tmp_path, module):
    logger = module.configure(tmp_path, ["csv"])
    install(module)
    dump_row(logger, a=np.ones(1))
    dump_row(module.configure(tmp_path, ["csv"]), b=2)
    assert (tmp_path / "progress.csv").read_text() == "a,b\n1.0,\n,2\n"
    assert read_tb_scalars(tmp_path / "tb") == {"a": [(1, 1)], "b": [(2, 2)]}


def test_row_without_step_key_reuses_last_step(tmp_path, module):
    install(module, step_key="frames")
    logger = module.configure(tmp_path, ["csv"])
    with pytest.warns(SafelogWarning, match="'frames' has not been recorded"):
        dump_row(logger, a=0)
    dump_row(logger, a=1, frames=1e3, steps=5)
    dump_row(logger, a=2)
    assert read_tb_scalars(tmp_path / "tb")["a"] == [(1, 0), (1000, 1), (1000, 2)]


def test_stdout_format_creates_no_files_and_keeps_long_keys_distinct(tmp_path, module, capsys):
    install(module)
    dump_row(module.configure(tmp_path, ["stdout"]), **{"k" * 40 + end: 1 for end in "AB"})
    assert capsys.readouterr().out.count("k" * 40) == 2
    assert not list(tmp_path.iterdir())
