"""`fyke scan`: the service's rules on files and pipes, with grep's output and exit codes."""

import gc
from pathlib import Path
from typing import Any

import click

_FILE = click.Path(path_type=Path)


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("-e", "--regexp", "patterns", multiple=True, metavar="PATTERN", help="A rule.")
@click.option("-f", "--rules", type=_FILE, help="A file or folder of rules, or `starter`.")
@click.option(
    "--rules-format", metavar="NAME", help="Such as grep or grok, if its name does not say."
)
@click.option("--config", type=_FILE, help="Take the rules and their options from these settings.")
@click.option("--input", "topic", metavar="TOPIC", help="Read the files as this input of --config.")
@click.option("-i", "--ignore-case", is_flag=True, help="Put (?i) before every rule.")
@click.option("-F", "--fixed-strings", is_flag=True, help="Each -e is plain text.")
@click.option("--errors", type=int, metavar="K", help="Match with up to K edits.")
@click.option(
    "--report", type=click.Choice(["ends", "matches", "lines"]), help="For --json, of every rule."
)
@click.option("--scope", type=click.Choice(["stream", "line"]), help="Of every rule.")
@click.option(
    "--history", type=click.IntRange(16, 1 << 24), metavar="BYTES", help="The longest text shown."
)
@click.option("--bytes", "as_bytes", is_flag=True, help="Each byte is a character; no UTF-8.")
@click.option(
    "--framing",
    type=click.Choice(["chunks", "records"]),
    help="A file is one text, or each line is. The default is records with --field, else chunks.",
)
@click.option("--field", metavar="PATH", help="Lines are JSON objects: scan this field.")
@click.option("--terminator", metavar="TEXT", help=r"Join the fields into one text, as with '\n'.")
@click.option("--strip-colors", is_flag=True, help="Scan the text without its colour codes.")
@click.option("-r", "--recursive", is_flag=True, help="Scan the files below each folder.")
@click.option("--json", "as_json", is_flag=True, help="Print the wire records, one a line.")
@click.option("--steps", is_flag=True, help="Print the rules' signals, for `fyke learn -`.")
@click.option("--chain", is_flag=True, help="Print unlikely steps, then the chain between rules.")
@click.option("-c", "--count", is_flag=True, help="Print the number of matching lines.")
@click.option("-l", "--files-with-matches", "list_files", is_flag=True, help="Print only names.")
@click.option("-q", "--quiet", is_flag=True, help="Print nothing, and stop at the first match.")
@click.option("-o", "--only-matching", is_flag=True, help="Print each match, not its line.")
@click.option("-n/-N", "--line-number/--no-line-number", "numbers", default=None)
@click.option("-H", "--with-filename/--no-filename", "names", default=None)
@click.option("--show-rule/--no-show-rule", default=None, help="Print each rule's id.")
@click.option("--color", type=click.Choice(["auto", "always", "never"]), default="auto")
@click.option(
    "-j", "--threads", type=click.IntRange(1, 256), metavar="N", help="By default, all cores."
)
def command(**options: Any) -> None:
    """Find rules' matches in files, gzip files or standard input.

    Prints the matching lines, with secrets masked. Exits with 0 if anything matched, 1 if nothing
    did, and 2 on an error.
    """
    # Start-up makes many objects and no garbage. Searching them, now and at exit, takes longer
    # than scanning a small file.
    gc.disable()
    from fyke.cli._scan import Options, run

    gc.freeze()
    gc.enable()
    raise SystemExit(run(Options(**options)))
