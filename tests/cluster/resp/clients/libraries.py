"""Drives a router on the given port with redis-py and libraries that are built on it."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

import bitmapist  # type: ignore[import-untyped, unused-ignore]
import limits
import pottery
import redis

PORT = int(sys.argv[1])


def check_redis_py(protocol: int) -> None:
    client: Any = redis.Redis("127.0.0.1", PORT, db=protocol, protocol=protocol, client_name="check")
    assert client.pipeline().setbit("a", 7, 1).setbit("b", 15, 1).bitop("OR", "c", "a", "b").execute() == [0, 0, 2]
    assert client.get("c") == b"\x01\x01"
    assert client.bitfield("c").overflow("FAIL").incrby("u8", 0, 255).get("u8", "#1").execute() == [None, 1]
    assert client.set("d", b"\xff" * 200_000, ex=90_000, nx=True)
    assert client.bitcount("d", 3, -1, "BIT") == 1_599_997
    assert 0 < client.ttl("d") <= 90_000
    assert sorted(client.scan_iter()) == [b"a", b"b", b"c", b"d"]
    assert client.info()[f"db{protocol}"]["keys"] == 4
    assert client.config_get("databases") == {"databases": "16"}
    assert client.command()["bitop"]["first_key_pos"] == 2
    assert client.client_info()["name"] == "check"
    assert client.execute_command("BITCLAIM", "seats", "LIMIT", 1) == 0
    print(f"redis-py, RESP{protocol}")


def check_lock_and_transaction() -> None:
    client: Any = redis.Redis("127.0.0.1", PORT, db=4)

    def add_one(pipeline: Any) -> None:
        count = int(pipeline.get("watched") or 0)
        pipeline.multi()
        pipeline.set("watched", count + 1)

    def work(_: int) -> None:
        with client.lock("lock", timeout=60, sleep=0.005) as lock:
            assert lock.extend(60)
            assert lock.reacquire()
            client.set("locked", int(client.get("locked") or 0) + 1)
        client.transaction(add_one, "watched")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))
    assert client.mget("locked", "watched", "lock") == [b"40", b"40", None]
    print("Lock and transaction()")


def check_cluster(protocol: int) -> None:
    client: Any = redis.RedisCluster("127.0.0.1", PORT, protocol=protocol)
    assert client.pipeline().setbit("a", 7, 1).setbit("b", 15, 1).execute() == [0, 0]
    assert client.bitop("OR", "{a}copy", "a") == 1
    assert client.register_script("return redis.call('BITCOUNT', KEYS[1])")(["b"]) == 1
    assert client.mget_nonatomic("a", "b") == [b"\x01", b"\x00\x01"]
    # The client itself refuses keys of different slots, but its plain connection to the node does not.
    assert client.get_default_node().redis_connection.bitop("OR", "c", "a", "b") == 2
    assert sorted(client.scan_iter()) == [b"a", b"b", b"c", b"{a}copy"]
    assert client.delete("a", "b", "c", "{a}copy") == 4
    print(f"RedisCluster, RESP{protocol}")


def check_limits() -> None:
    storage, three = limits.storage.storage_from_string(f"redis://127.0.0.1:{PORT}/5"), limits.parse("3 per day")
    assert isinstance(storage, limits.storage.Storage)
    for strategy in limits.strategies.FixedWindowRateLimiter, limits.strategies.SlidingWindowCounterRateLimiter:
        limiter = strategy(storage)
        assert [limiter.hit(three, strategy.__name__) for _ in range(4)] == [True, True, True, False]
    assert storage.reset()
    print("limits")


def check_pottery() -> None:
    client = redis.Redis("127.0.0.1", PORT, db=6)
    seen = pottery.BloomFilter(range(100), num_elements=1000, false_positives=0.001, redis=client, key="seen")
    assert all(seen.contains_many(*range(100)))
    assert not any(seen.contains_many(*range(100, 120)))
    with pottery.Redlock(key="printer", masters={client}, auto_release_time=60) as lock:
        assert lock.locked()
    assert not lock.locked()
    print("pottery")


def check_bitmapist() -> None:
    bitmapist.setup_redis("default", "127.0.0.1", PORT)
    monday, tuesday = datetime(2026, 3, 2, tzinfo=UTC), datetime(2026, 3, 3, tzinfo=UTC)
    for day, users in [(monday, [1, 2, 70_000]), (tuesday, [2, 3])]:
        for user in users:
            bitmapist.mark_event("active", user, now=day)
    first, second = (bitmapist.DayEvents.from_date("active", day) for day in (monday, tuesday))
    assert list(bitmapist.MonthEvents("active", 2026, 3)) == [1, 2, 3, 70_000]
    assert list(first & second) == [2]
    assert len(first ^ second) == 3
    assert 70_000 in first
    assert bitmapist.get_event_names() == ["active"]
    bitmapist.delete_all_events()
    assert not first.has_events_marked()
    print("bitmapist")


check_redis_py(2)
check_redis_py(3)
check_lock_and_transaction()
check_cluster(2)
check_cluster(3)
check_limits()
check_pottery()
check_bitmapist()
