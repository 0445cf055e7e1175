"""The settings file, typed and checked."""

from fyke.settings.loader import Settings, SettingsError, load, load_kafka

__all__ = ["Settings", "SettingsError", "load", "load_kafka"]
