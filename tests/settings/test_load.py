import pytest

from fyke.settings import SettingsError, load, load_kafka

TEXT = """\
[kafka]
bootstrap = "broker:9092"

[scan]
rules = "rules/main.toml"
inputs = [{ topic = "a", framing = "chunks" }, { topic = "b", framing = "records" }]

[learn.model.City-Taxi]
algorithm = "rmax"
actions = 6
reward_range = [-10, 20]
"""


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "fyke.toml"
    path.write_text(TEXT)
    return path


def refusal(file):
    with pytest.raises(SettingsError) as caught:
        load(file)
    return str(caught.value).removeprefix(f"{file}: ")


def test_defaults_and_paths(file, monkeypatch):
    monkeypatch.chdir(file.parent.parent)
    settings = load(f"{file.parent.name}/fyke.toml")
    assert settings.scan.rules == file.parent / "rules" / "main.toml"
    assert (settings.kafka.bootstrap, settings.kafka.group) == ("broker:9092", "fyke")
    assert (settings.http.host, settings.http.port) == ("127.0.0.1", None)
    assert settings.learn.model["City-Taxi"].reward_range == (-10, 20)


def test_a_file_saved_on_windows_reads_the_same(file):
    clean = load(file)
    file.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load(file) == clean
    file.write_bytes(TEXT.encode("utf-16"))
    assert refusal(file) == "not UTF-8 text; save it as UTF-8"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bootstrap", "boostrap", "unknown key kafka.boostrap; did you mean 'bootstrap'?"),
        ("[kafka]", "[Kafka]", "unknown key Kafka; did you mean 'kafka'?"),
        ("actions", "action", "unknown key learn.model.City-Taxi.action; did you mean 'actions'?"),
        (', framing = "records"', "", "scan.inputs[1].framing is missing; choose from chunks, rec"),
        ('"chunks"', '"chunk"', "scan.inputs[0].framing: 'chunk' is not known; did you mean 'chu"),
        ('"rmax"', '"R-max"', "learn.model.City-Taxi.algorithm: 'R-max' is not known; did you m"),
        ('algorithm = "rmax"', "", "learn.model.City-Taxi.algorithm is missing; choose from q-le"),
        ("actions = 6", "actions = 0", "learn.model.City-Taxi: actions must number 1 to"),
        ('"broker:9092"', "9092", "kafka.bootstrap: expected `str`, got `int`"),
        ('"rules/main.toml"', "3", "scan.rules: expected `Path`, got `int`"),
        ("[kafka]", "http = 8080\n[kafka]", "http: expected a table"),
        ('"broker:9092"', "broker", "not valid TOML: Invalid value (at line 2, column 13)"),
        (TEXT, "", "there is nothing to do"),
    ],
)
def test_a_mistake_is_named(file, old, new, message):
    file.write_text(TEXT.replace(old, new))
    assert refusal(file).startswith(message)


def test_variables_override_any_key_with_its_own_type(file, monkeypatch):
    variables = {
        "FYKE_KAFKA__GROUP": "007",
        "FYKE_KAFKA__CREATE_TOPICS": "False",
        "FYKE_HTTP__PORT": "8080",
        "FYKE_SCAN__RULES": "other.txt",
        "FYKE_SCAN__INPUTS__1__START": "latest",
        "FYKE_LEARN__MODEL__CITY_TAXI__REWARD_RANGE": "[-1, 1.5]",
        "FYKE_LEARN__MODEL__NEW__ALGORITHM": "q-learning",
        "FYKE_LEARN__MODEL__NEW__ACTIONS": '["stop", "go"]',
        "FYKE_PORT": "tcp://10.0.0.1:8080",
        "FYKE_SERVICE_HOST": "10.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    settings = load(file)
    assert (settings.kafka.group, settings.kafka.create_topics) == ("007", False)
    assert settings.http.port == 8080
    assert settings.scan.rules == file.parent / "other.txt"
    assert [source.start for source in settings.scan.inputs] == ["earliest", "latest"]
    assert settings.learn.model["City-Taxi"].reward_range == (-1, 1.5)
    assert settings.learn.model["new"].actions == ("stop", "go")
    assert load_kafka().group == "007"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("FYKE_KAFKA__PASWORD", "unknown key kafka.pasword (from FYKE_KAFKA__PASWORD); did you m"),
        ("FYKE_HTTP__PORT", "http.port: expected `int`, got `str`"),
        ("FYKE_SCAN__INPUTS__2__TOPIC", "FYKE_SCAN__INPUTS__2__TOPIC: the settings have no '2'"),
    ],
)
def test_a_bad_variable_is_named_and_its_value_is_not(file, monkeypatch, name, message):
    monkeypatch.setenv(name, "hunter2")
    assert refusal(file).startswith(message)
    assert "hunter2" not in refusal(file)
