"""Secrets are masked in configs and logged text, and settings and prose are not."""

import functools
import json

import pytest

from safelog import Logger, SafelogWarning, results
from safelog.adapters import kit
from safelog.adapters.tensorboard import SummaryWriter
from safelog.config.serialization import serialize_config
from tests.support import load_events

# The names follow public RL and LLM projects. The labels are model-labelled, the values invented.
RANDOM = "9fK2mQ7xLp4Rt8Vw1Zy3Bn6C"
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJtZSJ9.c2ln-bmF0_dXJl"
HEX = "0123456789abcdef0123456789abcdef01234567"
SECRET_NAMES = """
    WANDB_API_KEY WANDB_API_KEY_2 api_key_openai password_db hf_tokens access_token_str api_key
    OPENAI_API_KEY OPENAI_KEY AZURE_OPENAI_API_KEY AZURE_ACCOUNT_KEY ANTHROPIC_API_KEY HF_TOKEN
    HUGGINGFACE_TOKEN HUGGINGFACEHUB_API_TOKEN LIVEKIT_SECRET_KEY LANGCHAIN_API_KEY ELEVEN_API_KEY
    AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN GOOGLE_GCP_CREDENTIALS MLFLOW_TRACKING_PASSWORD
    hub_token push_to_hub_token use_auth_token neptune_api_token comet_api_key swanlab_api_key
    wandb_key wandb.key apiKey apikey api_key1 api_keys judge_api_key_backup clientSecret
    client_secret_2 db_pass redis_password smtp_pass PGPASSWORD passphrase private_key token
    token_hf bot_token telegram_token slack_webhook_url Authorization x-api-key refresh_token
    KAGGLE_KEY GITHUB_TOKEN secret auth cookie github_pat jwt bearer pushover_user_key azure_sas
    sentry_dsn
""".split()  # noqa: SIM905
SECRETS = {
    **dict.fromkeys(SECRET_NAMES, "swordfish"),
    **dict.fromkeys(["vendor_key", "key_judge", "sig", "token_2_prod", "s2_key"], RANDOM),
    "judge_token": "x7f3k2q9",
    "secret_judge": "x7f3k2q9",
    "password": 483920,
    "session": JWT,
}
SETTINGS = {
    "num_pass": 4,
    "n_pass": 2,
    "sig": "rbf",
    "kernel_sig": "matern52",
    "signature": "question -> answer",
    "goal_token": "left",
    "placeholder_token": "sks",
    "step_token": "ки",
    "split_token": "####",
    "answer_token": "Answer:",
    "sentinel_token": "<extra_id_0>",
    "eos_token": "<|im_end|>",
    "pad_token": "[PAD]",
    "pad_token_id": 0,
    "stop_tokens": ["</s>", "Observation:"],
    "additional_special_tokens": ["<think>"],
    "skip_special_tokens": True,
    "max_new_tokens": 512,
    "max_tokens": "1024",
    "ppo_max_token_len_per_gpu": 16384,
    "openai_token_limit": "8k",
    "loss_agg_mode": "token-mean",
    "token_pooling": "mean",
    "tokenizer": "gpt2",
    "tokenizer_path": "Qwen/Qwen2.5-1.5B-Instruct",
    "unique_token": "qmix_seed123456_3m_2024-01-01 10:00:00",
    "key": "lbforaging:Foraging-8x8-2p-3f-v3",
    "in_keys": ["observation", "camera1"],
    "out_keys": ["action"],
    "reward_key": "reward",
    "done_keys": ["done", "terminated"],
    "prompt_key": "prompt",
    "tokens_key": "tokens",
    "token_key": "input_ids",
    "priority_key": "td_error",
    "achieved_goal_key": "achieved_goal",
    "unnorm_key": "bridge_orig",
    "reward_fn_key": "data_source",
    "cnn_keys": "image",
    "info_keywords": ["is_success"],
    "num_key_value_heads": 8,
    "key_dim": 64,
    "prng_key": [0, 42],
    "key_color": "yellow",
    "api_key_env": "OPENAI_API_KEY",
    "api_key_file": "~/.keys/openai",
    "hf_token_path": "/home/me/.cache/huggingface/token",
    "credentials_path": "/etc/gcp.json",
    "secret_name": "wandb-key",
    "secret_word": "apple",
    "password_length": 6,
    "auth_type": "bearer",
    "author": "me",
    "use_auth": False,
    "hf_token": None,
    "openai_api_key": "",
    "OPENAI_API_VERSION": "2023-05-15",
    "AZURE_OPENAI_ENDPOINT": "https://example.openai.azure.com/",
    "pass_k": 8,
    "pass_at_k": [1, 8],
    "eval_pass": "greedy",
    "low_pass": 0.3,
    "two_pass": True,
    "learn_sigma": True,
    "wandb_project": "ppo",
    "glob_pat": "*.csv",
    "github_path": "me/project",
    "jwt_algorithm": "HS256",
    "flag_bearer": "red",
    "user_key": "user_id",
    "sas": "concatenate",
    "sentry_dsn_env": "SENTRY_DSN",
    "encoded_options": "eyJsciI6IDAuMDAxfQ",
    "database": "Server=h;Uid=a;Database=runs;",
    "environment": "PWD=/home/me; HOME=/home/me",
    "launcher": "docker run -u 1000:1000 image",
    "download": "curl -u me https://example.org:8000/data",
    "setup": f"wandb login --relogin && git checkout {HEX}",
    "system_prompt": "You are the Bearer of news. The secret: be kind.",
}
PROSE = [
    "The secret: be kind. Password: forgotten again. The Bearer of bad news had a Bearer token",
    "Next token: cat. The key: practice. Use --api-key to authenticate.",
    'def connect(api_key: str):\n    api_key = os.environ["KEY"]\n    password = sha256(text)',
    "token = word2idx[word]\nclient = OpenAI(api_key=api_key)",
    '{"token": "the", "logprob": -0.1, "url": "http://localhost:8000","to":"a@b.org"}',
    "| token | probability |\n|---|---|\n| password | accuracy | n |\n| hf_tokens | 1.2e+03 |",
    "See https://docs.example.org/webhooks/about for pass@1: 0.52",
    "os.environ['MUJOCO_GL'] = 'egl'\nos.environ['OPENAI_API_KEY'] = key",
    r"{\"obs_key\": \"camera1\", \"token\": \"the\"}",
    "**api_key**: required. **env**: Walker2d. Bearer: 'Frodo'",
    "obs_key: `camera1`, token: `the`, and `api_key`: see below",
]


def read_config(directory):
    return json.loads((directory / "safelog.json").read_text())["config"]


def read_text(directory, tag):
    (event,) = load_events(directory).Tensors(tag)
    return event.tensor_proto.string_val[0].decode()


def format_table(config):
    rows = [f"|{name}|{value}|" for name, value in config.items()]
    return "|param|value|\n|-|-|\n" + "\n".join(rows)


@pytest.fixture(autouse=True)
def clear_known_secrets(monkeypatch):
    monkeypatch.setattr("safelog.config.text_masking._KNOWN_SECRETS", set())


@pytest.mark.parametrize(("name", "value"), SECRETS.items())
def test_secret_entry_is_masked(name, value):
    assert serialize_config({name: value}) == {name: "***"}


@pytest.mark.parametrize(("name", "value"), SETTINGS.items())
def test_setting_is_kept(name, value):
    assert serialize_config({name: value}) == {name: value}


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("Server=h;Uid=a;Pwd={};", "swordfish"),
        ("PWD={};Server=h", "swordfish"),
        ("curl -s -u me:{} https://example.org", "swordfish"),
        ("wandb login {}", HEX),
        ("wandb login --relogin {} && train", HEX),
        ("uses {}.", JWT),
        (r"{{\"api_key\": \"{}\", \"n\": 1}}", "swordfish"),
    ],
)
def test_secret_inside_config_string_is_masked(template, secret):
    assert serialize_config({"text": template.format(secret)}) == {"text": template.format("***")}


def test_copy_of_setting_below_secret_name_is_kept():
    config = {"secret": {"mode": "random", "env": "CartPole-v1"}, "env_id": "CartPole-v1"}
    assert serialize_config(config)["env_id"] == "CartPole-v1"


@pytest.mark.parametrize(("name", "value"), [("wandb", "correct-horse"), ("id", RANDOM)])
def test_copy_of_secret_below_secret_name_is_masked(name, value):
    config = {"secret": {name: value}, "url": f"https://host/{value}"}
    assert serialize_config(config)["url"] == "https://host/***"


def test_positional_integer_password_of_partial_is_masked():
    def send_notification(channel, password): ...

    stored = serialize_config({"notify": functools.partial(send_notification, "r", 483920)})
    assert stored["notify"].endswith("'r', '***')")


def test_cleanrl_hyperparameter_table_is_masked(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_text("hyperparameters", format_table({**SETTINGS, **SECRETS}))
    expected = format_table({**SETTINGS, **dict.fromkeys(SECRETS, "***")})
    assert read_text(tmp_path, "hyperparameters/text_summary") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Namespace(lr=1, password='swordfish')", "Namespace(lr=1, password='***')"),
        ('{"hf_token": "swordfish", "n": 1}', '{"hf_token": "***", "n": 1}'),
        ("lr: 1\napi_key: x7f3k2q9\n", "lr: 1\napi_key: ***\n"),
        ("| api_key | swordfish |", "| api_key | *** |"),
        ("train.py --api-key x7f3k2q9, then", "train.py --api-key ***, then"),
        (f"Incorrect key sk-{RANDOM} provided", "Incorrect key *** provided"),
        ("logged in with correct-horse", "logged in with ***"),
        ("db_pass: tulip, and a tulip", "db_pass: ***, and a tulip"),
        ("os.environ['OPENAI_API_KEY'] = 'swordfish'", "os.environ['OPENAI_API_KEY'] = '***'"),
        (r"{\"api_key\": \"swordfish\"}", r"{\"api_key\": \"***\"}"),
        ("**api_key**: x7f3k2q9", "**api_key**: ***"),
        ("**api_key:** x7f3k2q9", "**api_key:** ***"),
        ("api_key: `swordfish`", "api_key: `***`"),
        *((text, text) for text in PROSE),
    ],
)
def test_logged_text_is_masked_and_prose_is_kept(tmp_path, text, expected):
    with Logger(tmp_path, config={"hf_token": "correct-horse", "db_pass": "tulip"}) as logger:
        logger.log_text("notes", text, 0)
    assert read_text(tmp_path, "notes") == expected


def test_wandb_tables_and_summary_are_masked(tmp_path):
    from safelog.adapters import wandb

    run = wandb.init(dir=tmp_path, config={"api_key_openai": "leak-1-leak"})
    run.log(
        {"wide": wandb.Table(["api_key", "url", "text"], [["leak", "h/leak-1-leak", PROSE[0]]])}
    )
    run.log({"pairs": wandb.Table(["name", "value"], [["hf_token", "leak"]])})
    run.log({"note": "uses leak-1-leak"})
    run.summary["sample"] = PROSE[2]
    assert run.config["api_key_openai"] == "leak-1-leak"
    run.finish()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"leak" in path.read_bytes()] == []
    assert PROSE[0] in next(tmp_path.rglob("wide-*.csv")).read_text()
    assert json.loads(next(tmp_path.rglob("*summary.json")).read_text())["sample"] == PROSE[2]


def test_host_logs_and_progress_files_are_masked(tmp_path):
    log = kit.TextLog(str(tmp_path / "log.txt"))
    log.write("{'api_key': ")
    log.write("'swordfish'}\n")
    log.flush()
    log.close()
    assert (tmp_path / "log.txt").read_text() == "{'api_key': '***'}\n"
    for file in (
        kit.ProgressCsv(str(tmp_path / "a.csv")),
        kit.ProgressJson(str(tmp_path / "a.json")),
    ):
        file.write_row({"api_key": "swordfish", "password_hits": 3})
        file.close()
    assert (tmp_path / "a.csv").read_text() == "api_key,password_hits\n***,3\n"
    assert json.loads((tmp_path / "a.json").read_text()) == {"api_key": "***", "password_hits": 3}


CONFIG = {"algo": "ppo", "num_pass": 4, "sig": "rbf", "api_key_openai": "swordfish"}


def write_run(directory, seed, **settings):
    with Logger(directory, config={**CONFIG, "seed": seed, **settings}) as logger:
        logger.log({"score": seed}, 1)


def write_run_with_old_masks(directory, seed):
    write_run(directory, seed)
    manifest = json.loads((directory / "safelog.json").read_text())
    manifest["config"].update(num_pass="***", sig="***", api_key_openai="swordfish")
    (directory / "safelog.json").write_text(json.dumps(manifest))


def test_run_with_old_masks_reopens(tmp_path):
    write_run_with_old_masks(tmp_path, 0)
    write_run(tmp_path, 0)
    assert read_config(tmp_path) == {**CONFIG, "seed": 0, "api_key_openai": "***"}


def test_run_with_old_masks_pools_with_new_seeds_unless_ambiguous(tmp_path):
    pytest.importorskip("pandas")
    write_run_with_old_masks(tmp_path / "0", 0)
    write_run(tmp_path / "1", 1)
    with pytest.warns(SafelogWarning, match="assuming num_pass=4, sig=rbf"):
        assert list(results.scores(tmp_path, "score")["n"]) == [2]
    write_run(tmp_path / "2", 2, num_pass=8)
    assert list(results.scores(tmp_path, "score")["n"]) == [1, 1, 1]
