"""Helpers that tests of every part share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
FYKE = [sys.executable, "-m", "fyke"]


def shared(relative):
    """Return a path in the reference data beside the checkout, or skip where there is none."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"no reference data: {relative}")
    return path


def program(name):
    """Return a program's path. A missing one skips the test, except in CI, where it fails it."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def run_fyke(*args, stdin=b"", **options):
    """Run the command to its end, and return the finished process with its output as bytes."""
    return subprocess.run([*FYKE, *map(str, args)], input=stdin, capture_output=True, **options)
