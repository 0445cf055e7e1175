"""Files of transitions or steps, in JSON Lines, CSV or MessagePack, as MessagePack records."""

from fyke.shipping.logs.reader import LogError, LogReader, Piece

__all__ = ["LogError", "LogReader", "Piece"]
