import json
import re

import msgspec
import pytest

from fyke.settings import load
from fyke.settings.http import HttpSettings, LogSettings
from fyke.settings.kafka import KafkaSettings
from fyke.settings.learn import LearnSettings
from fyke.settings.scan import ChainSettings, InputSettings, ScanSettings
from tests.support import ROOT

PAGE = (ROOT / "docs" / "settings.md").read_text()
SECTIONS = {
    "[kafka]": KafkaSettings,
    "[http]": HttpSettings,
    "[log]": LogSettings,
    "[scan]": ScanSettings,
    "scan.inputs": InputSettings,
    "[scan.chain]": ChainSettings,
    "[learn]": LearnSettings,
}


@pytest.mark.parametrize("heading", SECTIONS)
def test_the_page_lists_every_key_with_its_default(heading):
    text = PAGE.split(f"`{heading}`\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| (`.*?) \|(.*?)\|", text, re.M)
    listed = {key: cell.strip() for keys, cell in rows for key in re.findall(r"`(\w+)`", keys)}
    fields = msgspec.structs.fields(SECTIONS[heading])
    assert listed.keys() == {field.name for field in fields}
    for field in fields:
        if field.required:
            assert listed[field.name] == "required"
        elif field.default is not None:
            assert listed[field.name] == f"`{json.dumps(field.default)}`"


def test_the_page_s_example_loads(tmp_path, monkeypatch):
    [text, variables] = re.findall(r"```\w+\n(.*?)```", PAGE, re.S)
    (tmp_path / "fyke.toml").write_text(text)
    for name, value in re.findall(r"(\w+)='?([^'\n]+)", variables):
        monkeypatch.setenv(name, value)
    assert load(tmp_path / "fyke.toml").learn.model["taxi"].reward_range == (-20, 20)
