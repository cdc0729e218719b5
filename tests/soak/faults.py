"""What befalls the cluster. Each part suffers on a thread of its own, so faults overlap."""

import math
import os
import resource
import time
from contextlib import suppress


def store(cluster, random):
    """Storage requests are retried for about a second, so only some faults outlast that."""
    fault = random.choice(["drop", "truncate", "delay", "throttle"])
    seconds = 1.5 if random.random() < 0.015 else random.choice([0.02, 0.05, 0.1])
    if fault == "delay":
        cluster.proxy.latency = seconds
    else:
        cluster.proxy.fault = fault
    time.sleep(seconds)
    cluster.proxy.fault, cluster.proxy.latency = None, 0
    return f"store: {fault}"


def store_process(cluster, random):
    cluster.minio.stop()
    time.sleep(random.choice([0.1, 1.5]))
    cluster.minio.start()
    return "stopped store"


def replica(cluster, random):
    cluster.victim.kill()
    cluster.victim.start()
    return "kill"


def database(cluster, random):
    cluster.outages.append(outage := [time.monotonic(), math.inf])
    cluster.postgres.stop()
    time.sleep(random.choice([0.1, 0.5, 3]))
    cluster.postgres.start()
    outage[1] = time.monotonic()
    return "stopped database"


def config(cluster, random):
    cluster.configure()
    return "reload"


def disk(cluster, random):
    """The kernel refuses each of a process's writes to a file. A small disk would take root."""
    pid = random.choice(cluster.replicas).server.process.pid
    with suppress(ProcessLookupError):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        time.sleep(random.choice([0.05, 0.1, 0.5]))
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        return "full disk"


def index(cluster, random):
    """One of the newest files is deleted, cut short, or has a bit flipped."""
    with suppress(OSError, ValueError, IndexError):  # There is none, or it has just gone.
        found = (random.choice(cluster.replicas).state / "index").rglob("*")
        path = random.choice(sorted(filter(os.path.isfile, found), key=os.path.getmtime)[-10:])
        content, how = bytearray(path.read_bytes()), random.choice(["delete", "cut", "flip"])
        content[at := random.randrange(len(content))] ^= 1 << random.randrange(8)
        if how == "delete":
            path.unlink()
        else:
            path.write_bytes(content[:at] if how == "cut" else content)
        return "damaged index"


def clock(cluster, random):
    """Within the 15 minutes by which S3 lets clocks differ."""
    random.choice(cluster.replicas).step_clock(random.choice([-600, -5, -1, 0, 1, 5, 600]))
    return "stepped clock"


MEAN_RESTS = {
    store: 0.1,
    disk: 0.9,
    index: 0.5,
    clock: 0.6,
    config: 4,
    replica: 12,
    database: 12,
    store_process: 20,
}
"""In seconds, between one fault of a part and its next."""
