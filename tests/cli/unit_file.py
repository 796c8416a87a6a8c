"""What config/gridnap.service says."""

import re
from pathlib import Path

UNIT = Path(__file__).parents[2] / "config/gridnap.service"


def unit_value(key):
    return " ".join(re.findall(rf"^{key}=(.*)$", UNIT.read_text(), re.MULTILINE))
