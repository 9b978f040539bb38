import pytest

from tests.support import run_python


@pytest.mark.parametrize(
    ("host", "adapter", "version", "min_version"),
    [("sacred", "sacred", "0.7.5", "0.8.2"), ("stable_baselines3", "sb3", "1.7.0a1", "1.8.0")],
)
def test_unsupported_host_version_fails_at_import(host, adapter, version, min_version):
    pytest.importorskip(host)
    code = f"import {host}; {host}.__version__ = {version!r}; import safelog.adapters.{adapter}"
    assert (
        f"needs {host} {min_version} or later, and {version}"
        in run_python(code, check=False).stderr
    )
