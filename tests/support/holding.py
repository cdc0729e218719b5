"""Makes a server's work last for as long as a test likes."""

import asyncio
from pathlib import Path
from pkgutil import resolve_name


def held_while(flag, name):
    """To `prepare` a process: the coroutine of this dotted name waits while a file exists."""
    owner, _, attribute = name.rpartition(".")
    original = resolve_name(name)

    async def held(*arguments, **options):
        while Path(flag).exists():
            await asyncio.sleep(0.01)
        return await original(*arguments, **options)

    setattr(resolve_name(owner), attribute, held)
