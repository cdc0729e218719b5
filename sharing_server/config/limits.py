"""What one process will do for one recipient or connection. See docs/sizing.md#limits."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from sharing_server.config.document import Section

_Count = Annotated[int, Field(ge=1, le=1_000_000_000)]


class OwnLimits(Section):
    """A recipient's `limits`. Each takes the place of the config's, whether higher or lower."""

    requests_per_second: _Count | None = None
    queries: _Count | None = None
    downloads: _Count | None = None
    exports: _Count | None = None
    waiters: _Count | None = None


class Limits(Section):
    """The `limits` section."""

    requests_per_second: PositiveInt = 2000
    unauthenticated_per_second: PositiveInt = 10
    queries: PositiveInt = 32
    downloads: PositiveInt = 256
    exports: PositiveInt = 4
    waiters: PositiveInt = 2000
    queue_seconds: NonNegativeFloat = 5

    read_seconds: PositiveFloat = 30
    idle_seconds: PositiveFloat = 630  # Longer than load balancers keep a connection.
    stalled_seconds: PositiveFloat = 300
