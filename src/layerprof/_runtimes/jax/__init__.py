"""JAX, whose traces are XSpaces."""

from ..base.runtime import Runtime

RUNTIME = Runtime(title="JAX")
