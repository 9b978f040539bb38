import importlib.util

import pytest

from tests.support import read_tb_scalars, run_python

LIBRARY = """
from {host} import SummaryWriter as Writer

class Doubling(Writer):
    def __init__(self, directory):
        Writer.__init__(self, directory, flush_secs=10)

    def add_scalar(self, tag, value, step):
        super().add_scalar(tag, 2 * value, step)

def train(default=Writer):
    for name, writer_class in [("plain", Writer), ("subclass", Doubling), ("default", default)]:
        writer = writer_class(name)
        assert isinstance(writer, Writer) and writer._safelog
        writer.add_scalar("a b", 1, 0)
        writer.add_custom_scalars_multilinechart(["a"])
"""


@pytest.mark.parametrize("is_imported_first", [False, True])
@pytest.mark.parametrize(
    ("host", "tag"), [("torch.utils.tensorboard", "a b"), ("tensorboardX", "a_b")]
)
def test_library_gets_writer_with_host_conventions(tmp_path, host, tag, is_imported_first):
    pytest.importorskip(host)
    (tmp_path / "library.py").write_text(LIBRARY.format(host=host))
    code = f"""
        import os, sys, safelog.adapters.tensorboard
        {"import library" if is_imported_first else ""}
        safelog.adapters.tensorboard.install()
        safelog.adapters.tensorboard.install()
        assert ("torch" in sys.modules) <= {is_imported_first}
        import library, {host}
        assert {host}.SummaryWriter.__module__.startswith("safelog")
        library.train()
        os._exit(0)
    """
    run_python(code, cwd=tmp_path)
    for name, value in (("plain", 1), ("subclass", 2), ("default", 1)):
        assert read_tb_scalars(tmp_path / name) == {tag: [(0, value)]}


SKRL_TRAINING = """
import gymnasium, torch
from skrl.agents.torch.cem import CEM
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.models.torch import CategoricalMixin, Model
from skrl.trainers.torch import SequentialTrainer
from skrl.utils.tensorboard import SummaryWriter

class Subclass(SummaryWriter):
    pass

class Policy(CategoricalMixin, Model):
    def __init__(self, **spaces):
        Model.__init__(self, **spaces)
        CategoricalMixin.__init__(self)
        self.net = torch.nn.Linear(4, 2)

    def compute(self, inputs, role):
        return self.net(inputs["observations"]), {}

def train():
    env = wrap_env(gymnasium.make("CartPole-v1", max_episode_steps=5))
    spaces = dict(observation_space=env.observation_space, action_space=env.action_space)
    experiment = dict(directory=".", experiment_name="run", write_interval=10)
    agent = CEM(
        models={"policy": Policy(**spaces, device="cpu")},
        memory=RandomMemory(memory_size=100, device="cpu"),
        device="cpu",
        cfg={"rollouts": 10, "experiment": {**experiment, "checkpoint_interval": 0}},
        **spaces,
    )
    SequentialTrainer(env=env, agents=agent, cfg={"timesteps": 30, "headless": True}).train()
    return agent
"""


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_skrl_agent_gets_safelog_writer(tmp_path, is_imported_first):
    if not importlib.util.find_spec("skrl"):
        pytest.skip("needs skrl")
    (tmp_path / "training.py").write_text(SKRL_TRAINING)
    code = f"""
        import os, sys, safelog.adapters.tensorboard
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        {"import training" if is_imported_first else ""}
        safelog.adapters.tensorboard.install()
        assert ("skrl" in sys.modules) == {is_imported_first}
        import training
        writer = training.Subclass('sub', queue_size=99)
        assert isinstance(training.train().writer, safelog.adapters.tensorboard.SummaryWriter)
        writer.add_scalar(tag="a", value=2, timestep=1)
        os._exit(0)
    """
    run_python(code, cwd=tmp_path)
    returns = read_tb_scalars(tmp_path / "run")["Reward / Total reward (mean)"]
    assert returns == [(10, 5), (20, 5), (30, 5)]
    assert read_tb_scalars(tmp_path / "sub") == {"a": [(1, 2)]}
