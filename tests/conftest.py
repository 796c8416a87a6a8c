"""Property tests give the same examples on every run. `make fuzz` tries many new ones."""

import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("quick"), derandomize=False, max_examples=5000, print_blob=True)
settings.load_profile(os.environ.get("GRIDNAP_HYPOTHESIS", "quick"))
