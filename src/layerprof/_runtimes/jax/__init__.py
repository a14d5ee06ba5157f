"""JAX, whose traces are XSpaces."""

from ..base import compiled
from ..base.runtime import Runtime

RUNTIME = Runtime(title="JAX", operation=compiled.operation)
