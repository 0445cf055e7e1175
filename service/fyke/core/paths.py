"""Where fyke keeps what it can make again."""

import os
from pathlib import Path


def cache_dir() -> Path:
    """Return the folder for compiled kernels and the local broker's jars."""
    if chosen := os.environ.get("FYKE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "fyke"
