"""Files of rules, ours and other tools', read into `Rule`s."""

from fyke.rules.load import FORMATS, load_rules

__all__ = ["FORMATS", "load_rules"]
