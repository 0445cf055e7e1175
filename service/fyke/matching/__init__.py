"""Pattern text -> tree -> automaton -> ends. No I/O, no clock."""

from fyke.matching.matcher import Matcher, Stream
from fyke.matching.scanning import Ends
from fyke.matching.streams import SavedStreamError, Streams
from fyke.matching.syntax import PatternError

__all__ = ["Ends", "Matcher", "PatternError", "SavedStreamError", "Stream", "Streams"]
