import pytest

import safelog.adapters.wandb as adapter
from safelog.adapters.wandb import placeholders


@pytest.fixture
def isolate_wandb_adapter(tmp_path, monkeypatch):
    """Work in `tmp_path`, reset the warnings that are shown once, and finish the run afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(placeholders, "_REPORTER", placeholders.Reporter())
    yield
    adapter.finish()
