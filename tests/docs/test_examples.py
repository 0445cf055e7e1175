"""Runs the examples of a page as a reader would: in order, in an empty folder, on a new broker.

- A block whose first line is a comment with a file's name, such as `# rules.toml`, is saved.
- `python` blocks run, as one program. `pycon` blocks are doctests within it.
- Each line of an `sh` block must succeed. One that ends in `&` goes on in the background.
- In a `console` block, a line after `$ ` is a command, and what follows is its standard output,
  where `...` stands for anything. While a worker runs, the command is repeated until it agrees.

Commands that install or that have tests of their own are passed over.
"""

import doctest
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from fyke.local.tether import Tethered
from tests.support import ROOT

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)
FILE_NAME = re.compile(r"# ([\w.-]+\.\w+)\n")
PASSED_OVER = re.compile(
    r"(git|cd|make|pip|pipx|uv|docker|kubectl|source|\.|kill|fyke demo|fyke broker)(\s|$)"
    r"|python3? -m (venv|pip|tests)\b"
)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


class Reader:
    def __init__(self, stack):
        self.stack = stack
        self.names = {}
        self.background = []
        self.checked = 0

    def follow(self, language, text):
        if name := FILE_NAME.match(text):
            Path(name[1]).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, self.names)
            self.checked += 1
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(text, self.names, "example", None, 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
            self.names = test.globs
            self.checked += 1
        elif language == "sh":
            for command in text.replace("\\\n", "").splitlines():
                self.run(command, "")
        elif language == "console":
            for example in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.M)[1:]:
                self.run(*example.split("\n", 1))

    def run(self, command, expected):
        command = re.sub(r"(^| +)# .*", "", command)
        if not command or PASSED_OVER.match(command):
            return
        shell = ["bash", "-c", command.removesuffix("&")]
        if command.endswith("&"):
            self.background.append(process := Tethered(shell))
            self.stack.callback(process.end)
            return
        deadline = time.monotonic() + (180 if self.background and expected else 0)
        while True:
            done = subprocess.run(shell, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            agrees = doctest.OutputChecker().check_output(expected or "...", done.stdout, FLAGS)
            if agrees and not done.returncode:
                break
            assert all(process.poll() is None for process in self.background)
            assert time.monotonic() < deadline, f"$ {command}\n{done.stdout}{done.stderr}"
            time.sleep(1)
        self.checked += 1


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_examples_run(page, local_kafka, tmp_path, monkeypatch):
    text = (ROOT / page).read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with ExitStack() as stack:
        bootstrap = stack.enter_context(local_kafka()).bootstrap
        monkeypatch.setenv("FYKE_KAFKA__BOOTSTRAP", bootstrap)
        reader = Reader(stack)
        for language, block in BLOCK.findall(text.replace("localhost:9092", bootstrap)):
            reader.follow(language, block)
    assert reader.checked >= 3


@pytest.mark.parametrize(
    ("language", "block"),
    [("console", "$ echo 1\n2\n"), ("sh", "true\nfalse\n"), ("pycon", ">>> 1\n2\n")],
)
def test_a_wrong_example_fails(language, block):
    with ExitStack() as stack, pytest.raises(AssertionError):
        Reader(stack).follow(language, block)
