"""The Python interface, which the command line also goes through."""

from .profiles import Profile, load, profile

__all__ = ["Profile", "load", "profile"]
