"""The matcher's tests once more, in kernels that check every index, vector loads included."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.timeout(900)  # it compiles every kernel of the matcher again
@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") == "1", reason="this is that run")
def test_no_kernel_leaves_its_arrays():
    names = ("properties", "conformance", "filters", "bits", "streams", "matcher", "planner")
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider"]
    command += [f"tests/matching/test_{name}.py" for name in names]
    command += ["-k", "not hyperscans or filtered and tails"]
    env = os.environ | {"NUMBA_BOUNDSCHECK": "1", "FYKE_TEST_ROUNDS": "10"}
    run = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
