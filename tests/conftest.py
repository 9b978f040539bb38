import os
import shutil
import subprocess
import sys
import time

os.environ.update(
    GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
    JAX_PLATFORMS="cpu",
    MPLBACKEND="Agg",
    SDL_VIDEODRIVER="dummy",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_SILENT="true",
    OMP_NUM_THREADS="1",
)

import pytest


@pytest.fixture(autouse=True)
def journal_directory(tmp_path_factory, monkeypatch):
    """Set SAFELOG_JOURNAL_DIR, so that sacred runs write no journal into the checkout."""
    directory = tmp_path_factory.getbasetemp() / "journals"
    monkeypatch.setenv("SAFELOG_JOURNAL_DIR", str(directory))
    return directory


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    module = pytest.importorskip("wandb")
    yield module
    module.teardown()


@pytest.fixture
def rclone_mount(tmp_path):
    """A local directory, `tmp_path / "bucket"`, mounted by rclone with its default options."""
    if not shutil.which("rclone"):
        pytest.skip("needs rclone")
    bucket = tmp_path / "bucket"
    mount_point = tmp_path / "mount"
    bucket.mkdir()
    mount_point.mkdir()
    command = ["rclone", "mount", bucket, mount_point, "--log-file", tmp_path / "rclone.log"]
    with subprocess.Popen(command) as rclone:
        try:
            while not os.path.ismount(mount_point):
                if rclone.poll() is not None:
                    pytest.skip("needs FUSE")
                time.sleep(0.05)
            yield mount_point
        finally:
            subprocess.run(["fusermount3", "-uz", mount_point], capture_output=True)
            rclone.kill()


@pytest.fixture(scope="session")
def slow_environment(tmp_path_factory):
    """Environment variables that add 1 ms of latency to writes to paths that contain /slow/."""
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("needs Linux and gcc")
    library = tmp_path_factory.mktemp("library") / "slowfs.so"
    source = os.path.join(os.path.dirname(__file__), "faults", "slowfs.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-O2", "-o", library, source, "-ldl"], check=True)
    return {**os.environ, "LD_PRELOAD": str(library), "SLOW_US": "1000"}
