import pytest
from click.testing import CliRunner

from fyke.cli.check import command
from fyke.core.errors import FykeError
from tests.support import run_fyke

SETTINGS = """\
[kafka]
bootstrap = "kafka.invalid:9092"

[scan]
rules = "rules.toml"
inputs = [{ topic = "logs", framing = "records" }]

[learn]
steps = "steps"

[learn.model."shop-*"]
algorithm = "q-learning"
actions = ["wait", "restart"]
"""
RULES = r"""
[[rule]]
id = "error"
pattern = 'ERROR \d+'
examples = { match = ["ERROR 5"], no_match = ["ERROR x"] }

[[rule]]
id = "restart"
pattern = 'restarting'
emit = { model = "shop-1", action = "restart" }
"""


def write(folder, old="", new=""):
    (folder / "rules.toml").write_text(RULES.replace(old, new))
    (folder / "fyke.toml").write_text(SETTINGS.replace(old, new))
    return folder / "fyke.toml"


def test_good_settings_are_summed_up_without_a_broker(tmp_path):
    done = run_fyke("check", write(tmp_path).name, cwd=tmp_path)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout.decode().splitlines() == [
        "kafka  kafka.invalid:9092, group fyke, no TLS",
        "rules  2, 1 with examples, which pass",
        "scan   logs (records) -> fyke.matches",
        "learn  fyke.transitions, steps -> fyke.policies",
        "model  shop-*: q-learning, 2 actions",
        "fyke.toml is valid.",
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("ERROR 5", "error 5", "rule error finds nothing in its example 'error 5'"),
        ("ERROR x", "ERROR 1x", "rule error matches its no_match 'ERROR 1x'"),
        ("'restarting'", "'restart(ing'", r"restart[\s\S]*\^"),
        ("'restarting'", "'r*'", "matches at every position"),
        ('"shop-1"', '"shops"', "emits to the model 'shops'"),
        ('action = "restart"', 'action = "reboot"', "emits the action 'reboot'"),
        ('"logs"', '"my logs"', "topic 'my logs' must be"),
        ('"rules.toml"', '"gone.toml"', "gone.toml"),
        ("[kafka]", '[kafka]\ntls_ca = "gone.pem"', "gone.pem: no such file"),
    ],
)
def test_a_fault_is_named(tmp_path, old, new, cause):
    with pytest.raises(FykeError, match=cause):
        CliRunner().invoke(command, [str(write(tmp_path, old, new))], catch_exceptions=False)
