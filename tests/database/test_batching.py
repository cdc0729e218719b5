"""Many jobs' changes share a statement, and each still gets its own answer."""

import asyncio

from sqlalchemy import event

from sharing_server.config.settings import Settings
from sharing_server.database.job_database import job_database
from sharing_server.database.job_records import JobRecords


async def test_claims_and_updates(tmp_path, database):
    keys = {"version": 1} | ({"database": database} if database else {})
    records, statements = JobRecords(job_database(Settings.from_values(keys, tmp_path))), []
    await records.claim("7", "other", 60)
    event.listen(records.database._engine, "before_cursor_execute", lambda *a: statements.append(a))
    names = [str(number) for number in range(300)]
    claims = await asyncio.gather(*(records.claim(key, "me", 60) for key in [*names, "0"]))
    updates = await asyncio.gather(
        *(records.update(key, "me", holder=None, progress={"key": key}) for key in names)
    )
    assert len(statements) <= 6
    assert [at for at, record in enumerate(claims) if record is None] == [7]
    expected = [None if key == "7" else {"key": key} for key in names]
    assert [record and record.progress for record in updates] == expected
    stored = await records.all()
    assert [stored[key].progress for key in names] == expected and stored["7"].holder == "other"
