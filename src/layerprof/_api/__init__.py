"""The Python interface, which the command line also goes through."""

from .diffs import diff
from .profiles import Profile, load, profile

__all__ = ["Profile", "diff", "load", "profile"]
