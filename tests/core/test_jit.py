"""The kernel cache: what makes it stale, and what happens without it."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

CALLER = """
from fyke.core.jit import kernel
from fyke.trial import (
    middle as renamed,
)

@kernel
def answer():
    return renamed.through()
"""
MIDDLE = """
from fyke.core.jit import routine
from fyke.trial.callee import value

@routine
def through():
    return value()
"""
CALLEE = "from fyke.core.jit import routine\n@routine\ndef value():\n    return {}\n"


@pytest.fixture
def trial(tmp_path):
    """A copy of fyke.core, with a kernel whose callee is two files away."""
    shutil.copytree(ROOT / "service/fyke/core", tmp_path / "fyke/core")
    (tmp_path / "fyke/trial").mkdir()
    files = {"__init__": "", "trial/caller": CALLER, "trial/middle": MIDDLE}
    for name, text in (files | {"trial/callee": CALLEE.format(1)}).items():
        (tmp_path / f"fyke/{name}.py").write_text(text)

    def run(**variables):
        env = os.environ | {"FYKE_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_BOUNDSCHECK": "0"}
        command = [sys.executable, "-Bc", "from fyke.trial.caller import answer; print(answer())"]
        done = subprocess.run(
            command, cwd=tmp_path, env=env | variables, capture_output=True, text=True, check=True
        )
        return int(done.stdout), done.stderr

    return run


def test_a_kernel_compiles_again_only_when_its_code_could_differ(trial, tmp_path):
    value, said = trial()
    assert value == 1 and "compiling the trial kernels" in said
    assert trial() == (1, "")
    (tmp_path / "fyke/trial/callee.py").write_text(CALLEE.format(2))
    assert trial()[0] == 2
    assert "compiling" in trial(NUMBA_BOUNDSCHECK="1")[1]


def test_a_cache_that_cannot_be_written_is_named_and_does_no_harm(trial, tmp_path):
    (tmp_path / "file").touch()
    value, said = trial(FYKE_CACHE_DIR=str(tmp_path / "file"))
    assert value == 1 and "FYKE_CACHE_DIR" in said
