"""What one process will do for one recipient or connection. See docs/limits.md."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from sharing_server.config.document import Section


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
