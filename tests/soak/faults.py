"""What befalls the cluster. Each part suffers on a thread of its own, so faults overlap."""

import math
import os
import resource
import signal
import time
from contextlib import contextmanager, suppress

import requests

A_LONG_TIME_SECONDS = 60
_SECONDS_BETWEEN_LONG_FAULTS = 900
_SPELL_SECONDS = 3
_SPELLS = (1, 1, 0.2, 0.02, 0, 0, 0, 0.05)
"""The share of the faults of the store and the disk that take place, in one spell after another."""


def _is_spared(cluster, random):
    """Most faults come in spells. In a steady storm no long work would end, and be checked."""
    share = _SPELLS[int(time.monotonic() / _SPELL_SECONDS) % len(_SPELLS)]
    return cluster.is_in_a_lull or random.random() >= share


def store(cluster, random):
    """Storage requests are retried for about a second, so only some faults outlast that."""
    if _is_spared(cluster, random):
        return None
    fault = random.choice(["drop", "truncate", "delay", "throttle"])
    seconds = 1.5 if random.random() < 0.005 else random.choice([0.01, 0.03, 0.1])
    if fault == "delay":
        cluster.proxy.latency = seconds
    else:
        cluster.proxy.fault = fault
    time.sleep(seconds)
    cluster.proxy.fault, cluster.proxy.latency = None, 0
    return f"store: {fault}"


def store_process(cluster, random, seconds=None):
    cluster.minio.stop()
    time.sleep(seconds or random.choice([0.1, 1.5]))
    cluster.minio.start()
    return "stopped store"


def replica(cluster, random):
    with cluster.victim_lock:
        cluster.victim.kill()
        cluster.victim.start()
    return "kill"


def worker(cluster, random):
    """One that holds a lease is killed, or frozen until another may have taken its job."""
    with suppress(requests.RequestException):
        reply = cluster.survivor.admin.request("GET", "/jobs")
        if not (
            reply.ok and (holders := {job["worker"] for job in reply.json()["items"]} - {None})
        ):
            return None
        holder = random.choice(sorted(holders))
        (replica,) = (each for each in cluster.replicas if each.is_named_by(holder))
        if random.random() < 0.5:
            os.kill(replica.worker.process.pid, signal.SIGSTOP)
            time.sleep(3)
            os.kill(replica.worker.process.pid, signal.SIGCONT)
            return "frozen worker"
        with cluster.victim_lock:
            replica.kill_worker()
            replica.start_worker()
        return "killed worker"


@contextmanager
def _outage(cluster):
    cluster.outages.append(outage := [time.monotonic(), math.inf])
    yield
    outage[1] = time.monotonic()


def database(cluster, random, seconds=None):
    with _outage(cluster):
        cluster.postgres.stop()
        time.sleep(seconds or random.choice([0.1, 0.5, 3]))
        cluster.postgres.start()
    return "stopped database"


def partition(cluster, random, seconds=None):
    """One replica hears nothing from the database, and no connection is closed."""
    link = random.choice(cluster.replicas).link
    with _outage(cluster):
        link.fault = "partition"
        time.sleep(seconds or random.choice([0.5, 3]))
        link.fault = None
    return "partition"


def small_disk(cluster, random, seconds=None):
    """A file takes all that is left of the victim's stateDir, which is a disk of its own."""
    with cluster.victim_lock:
        filler = cluster.victim.state / "filler"
        with filler.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(1 << 16))
        time.sleep(seconds or random.choice([0.5, 3]))
        filler.unlink()
    return "really full disk"


def now_and_then_for_long(part):
    """Gives a part whose every so many faults last a minute. Those of one part never overlap."""

    def afflict(cluster, random):
        if random.random() < mean_rest(part, is_long=True) / _SECONDS_BETWEEN_LONG_FAULTS:
            return (
                fault := part(cluster, random, A_LONG_TIME_SECONDS)
            ) and f"{fault}, for a minute"
        return part(cluster, random)

    return afflict if part in (store_process, database, partition, small_disk) else part


def config(cluster, random):
    cluster.configure()
    return "reload"


def disk(cluster, random):
    """The kernel refuses each of a process's writes to a file."""
    if _is_spared(cluster, random):
        return None
    pid = random.choice(cluster.replicas).server.process.pid
    with suppress(ProcessLookupError):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        time.sleep(random.choice([0.05, 0.1, 0.5]))
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        return "refused writes"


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


def set_clocks_back(cluster):
    """For the end of a run: whatever waits for a time that it has stored then stays behind."""
    for each in cluster.replicas:
        each.step_clock(-600)


MEAN_RESTS = {
    store: 0.02,
    disk: 0.3,
    index: 0.3,
    clock: 0.5,
    config: 4,
    replica: 12,
    database: 12,
    store_process: 20,
    partition: 20,
    worker: 4,
    small_disk: 20,
}
"""In seconds, between one fault of a part and its next."""


def mean_rest(part, is_long):
    """A short soak must meet every kind. A long one leaves time to recover from the heavy ones."""
    return MEAN_RESTS[part] * (3 if is_long and MEAN_RESTS[part] > 1 else 1)
