"""Where the tests find things."""

from pathlib import Path

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parent.parent
FACTORIES = SUPPORT / "factories.py"
PLANTED = ROOT / "tests/analysis/planted"
