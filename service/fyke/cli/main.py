"""The `fyke` command: finds the other files of this package, and reports their errors."""

import os
import pkgutil
import sys
from importlib import import_module

import click

import fyke.cli
from fyke.core.errors import FykeError
from fyke.core.terminal import harmless


class _Commands(click.Group):
    """Each public module of `fyke.cli` defines the command of its own name, as `command`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        names = (module.name for module in pkgutil.iter_modules(fyke.cli.__path__))
        return sorted(name for name in names if name != "main" and not name.startswith("_"))

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self.list_commands(ctx):
            return None
        return import_module(f"fyke.cli.{name}").command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fyke", message="fyke %(version)s")
def _fyke() -> None:
    """Scan streams for many regular expressions and learn policies from events, on Kafka."""


def main() -> None:
    """Run the command line."""
    # No command multiplies large matrices, and BLAS's idle threads spin at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        _fyke(prog_name="fyke")
    except (FykeError, OSError) as error:
        lines = str(error).split("\n")
        print("fyke: " + "\n".join(map(harmless, lines)), file=sys.stderr)
        sys.exit(2)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(2)  # Python's own 1 would read as "no match"
