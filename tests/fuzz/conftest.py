"""Seeded and quick. With FUZZ_EXAMPLES set, each test tries that many, and other ones each time."""

import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "fuzz",
    max_examples=int(os.getenv("FUZZ_EXAMPLES", 200)),
    derandomize="FUZZ_EXAMPLES" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("fuzz")
