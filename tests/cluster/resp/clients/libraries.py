"""Drives a router on the given port with redis-py and bitmapist."""

import sys
from datetime import UTC, datetime
from typing import Any

import bitmapist  # type: ignore[import-untyped, unused-ignore]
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
check_bitmapist()
