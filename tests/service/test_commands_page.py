import re

import click

from fyke.cli.main import _fyke
from tests.support import ROOT


def test_the_page_names_every_command_and_only_options_that_exist():
    page = (ROOT / "docs" / "commands.md").read_text()
    context = click.Context(_fyke)
    assert set(re.findall(r"^\| `fyke (\w+)", page, re.M)) == set(_fyke.list_commands(context))
    for name, rest in re.findall(r"(?:^|`|\| )fyke ([a-z]+) ([^`\n]*)", page, re.M):
        command = _fyke.get_command(context, name)
        options = {spelling for parameter in command.params for spelling in parameter.opts}
        assert set(re.findall(r"(?<![\w-])--?[a-z-]+", rest)) <= options, (name, rest)
