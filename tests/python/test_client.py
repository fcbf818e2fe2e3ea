"""The Python client against real clusters. tests/checks/python-client runs these on the installed wheel."""

import asyncio
import contextlib
import doctest
import os
import re
import socket
import subprocess
import sys
import threading
import xml.dom.minidom
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import bitshard
import numpy
import pandas
import pytest
from bitshard import AsyncClient, Client, Field
from conftest import CHECKOUT, TOKENS, free_address

RANGE = ("2026-03-02", "2026-03-15")
FLAGS = ("--from", RANGE[0], "--to", RANGE[1])


@pytest.fixture
def client(up):
    with Client(up.grpc) as client:
        yield client


def test_bits(client):
    assert [client.set_bit("a", 9), client.set_bit("a", 9), client.get_bit("a", 9)] == [False, True, True]
    assert client.set_bits("b", numpy.array([9, 70_000])) == 2
    assert client.get_bits("b", range(8, 10)) == [False, True]
    assert client.set_bit_range("c", 8, 11) == 4
    assert [client.bit_count("c"), client.bit_count("c", 10, -1, "bit"), client.bit_count("c", end=0)] == [4, 2, 0]
    assert [client.bit_pos("c"), client.bit_pos("c", False, 1), client.bit_pos("none")] == [8, 12, None]
    assert client.bit_op("or", "all", "a", "b", "c") == 8751
    assert [client.list_bits("all", limit=2), client.list_bits("c", 1, zeros=True)] == [[8, 9], [12, 13, 14, 15]]
    fields = [Field("u4", "#1", set=15), Field("u4", 4, increment=1, overflow="fail"), Field("i8", 0)]
    assert [client.bit_field("f", *fields), client.bit_field("f", fields[2])] == [[0, None, 15], [15]]
    assert [client.claim("seats", 2, capacity=3), client.claim("seats", 2, capacity=3)] == [[0, 1], []]


def test_values(client):
    assert [client.get("k"), client.set("k", ""), client.get("k")] == [None, True, b""]
    assert [client.set("k", "é", if_missing=True), client.set("k", "hi", if_equal="", ttl=60)] == [False, True]
    assert [client.append("k", b"!"), client.set_range("k", 0, "H"), client.str_len("k")] == [3, 3, 3]
    assert [client.get_range("k", 0, -2), client.get_set("k", "x", keep_ttl=True)] == [b"Hi", b"Hi!"]
    assert timedelta(seconds=1) < client.ttl("k") <= timedelta(seconds=60)
    assert [client.get_ex("k", None), client.ttl("k")] == [b"x", None]
    assert [client.delete_if("k", if_equal="y"), client.delete_if("k", if_digest_equal=client.digest("k"))] == [
        False,
        True,
    ]
    assert [client.incr_by("n"), client.incr_by("n", -3), client.incr_ex("n", 9, most=5, saturate=True)] == [
        1,
        -2,
        (5, 7),
    ]
    assert [client.incr_by_float("n", 0.25), client.get_del("n"), client.exists("n")] == [Decimal("5.25"), b"5.25", 0]
    assert client.set_many({"a": "1", b"\xff": b"2"}) and not client.set_many({"a": "3"}, if_all_missing=True)
    assert client.get_many("a", b"\xff", "none") == [b"1", b"2", None]
    large = numpy.random.default_rng(1).bytes(17 << 20)
    assert client.set("large", large) and client.append("large", large[: 5 << 20]) == 22 << 20
    assert client.get_range("large", 0, len(large) - 1) == large
    assert client.get_set("large", large[::-1]) == large + large[: 5 << 20] and client.get("large") == large[::-1]


def test_keys_and_databases(up, client):
    client.set_many({"a": "1", "b": "2", b"\xff": "3"})
    assert [client.rename("a", "c"), client.copy("c", "b"), client.copy("c", "b", replace=True)] == [True, False, True]
    assert client.list_keys(limit=2) == (["b", "c"], 3) and client.list_keys(after="c") == ([b"\xff"], 1)
    assert set(client.keys()) == set(client.scan()[1]) == {"b", "c", b"\xff"} and list(client.keys(b"\xff*")) == [
        b"\xff"
    ]
    deadline = datetime(2999, 1, 1, tzinfo=UTC)
    assert client.expire("b", deadline) and not client.expire("b", timedelta(days=1), if_later=True)
    assert [client.expire_time("b"), client.persist("b"), client.expire_time("b")] == [deadline, True, None]
    assert [client.kind("b"), client.kind("none"), client.memory_usage("none")] == ["bitmap", None, None]
    with Client(up.grpc, database=3) as other:
        assert client.move_key("b", 3) and [other.random_key(), other.db_size()] == ["b", 1]
        other.swap_db(0)
        client.flush_db()
        assert [client.db_size(), other.db_size(), other.delete("c", "none")] == [0, 2, 1]


def test_names_and_numbers(client):
    assert client.assign_names("users", ["ann", 42, b"\xff"]) == [0, 1, 2]
    assert client.find_names("users", ["42", "eve"]) == [1, None]
    assert client.resolve_offsets("users", [0, 2, 9]) == ["ann", b"\xff", None]
    assert client.mark_names("users", "paid", ["ann", 42]) == 2 and client.key_dictionaries("paid") == ["users"]
    assert list(client.named_members("paid", "users", start=1)) == [(1, "42")]
    client.create_numbers("spend", 2)
    assert client.set_numbers("spend", {0: 19.9, 1: Decimal("-0.50"), 2: 100}) == 3
    assert client.add_numbers("spend", [(1, "1")]) == [Decimal("0.50")] and client.delete_numbers("spend", [2]) == 1
    assert client.get_numbers("spend", [0, 2]) == [Decimal("19.90"), None]
    assert client.top_numbers("spend", 1, dictionary="users") == [(0, Decimal("19.90"), "ann")]
    assert client.set_numbers("big", {0: 2**63 - 1}) and client.get_numbers("big", [0]) == [2**63 - 1]
    assert [client.store("rich", "spend > 1"), list(client.members("rich")), client.count("rich | paid")] == [1, [0], 2]
    assert client.explain("rich & typo")["missing_keys"] == ["typo"]
    assert client.attach_dictionary("users", "rich") == 1
    assert client.erase_names("users", ["ann"]).cleared_keys == ["paid", "rich"]
    assert [client.forget_names("users", [42]), client.count_names("users")] == [1, 1]
    for wrong in (0.1 + 0.2, float("nan"), "much", 2**63):
        with pytest.raises(bitshard.InvalidArgument):
            client.set_numbers("spend", {0: wrong})
    for wrong in ("ann", [1.5], [None]):
        with pytest.raises(TypeError):
            client.assign_names("users", wrong)


def test_a_backup_is_restored_and_the_status_is_read(client):
    client.set("a", bytes(range(256)) * 20_000)
    client.mark_names("users", "b", ["ann"])
    records, dumped = list(client.backup()), list(client.dump("b"))
    client.flush_all()
    assert [client.restore(dumped).restored, client.restore(records).skipped] == [1, 1]
    assert [client.str_len("a"), client.key_dictionaries("b")] == [5_120_000, ["users"]]
    with pytest.raises(ZeroDivisionError):
        client.restore(record for record in records if 1 / 0)
    started = datetime(2026, 1, 1, tzinfo=UTC)
    assert client.record_backup(started) and client.add_spread_prefix("p:")
    assert [it.prefix for it in client.spread_prefixes()] == ["p:"] and client.remove_spread_prefix("p:")
    status = client.status()
    assert [shard.replicas[0].role for shard in status.shards] == ["leader"] * 3 and status.last_backup == started


def test_every_rpc_is_used():
    protos = "".join(file.read_text() for file in (CHECKOUT / "proto/protos/bitshard/v1").glob("*.proto"))
    source = "".join(file.read_text() for file in Path(bitshard.__file__).parent.rglob("*.py"))
    rpcs = re.findall(r"^  rpc (\w+)", protos, re.MULTILINE)
    assert len(rpcs) > 80 and [rpc for rpc in rpcs if f'"{rpc}"' not in source] == []


def test_batches(client):
    client.assign_names("users", ["ann"])
    with client.pipeline() as batch:
        sums = [batch.incr_by("n") for _ in range(3000)]
        batch.set("long", b"x" * (2 << 20))
        length = batch.str_len("long")
    assert [it.value for it in sums] == list(range(1, 3001)) and length.value == 2 << 20

    batch = client.transaction()
    batch.incr_by("n")
    wrong = batch.get_bit("users", 0)
    with pytest.raises(bitshard.FailedPrecondition) as raised:
        batch.run()
    assert raised.value.may_have_applied and client.get("n") == b"3001"
    with pytest.raises(bitshard.FailedPrecondition):
        print(wrong.value)

    with pytest.raises(bitshard.WatchError), client.watch("n") as batch:
        batch.set("n", "lost")
        client.set("n", "first")
    with pytest.raises(KeyError), client.transaction() as batch:
        batch.set("n", "abandoned")
        raise KeyError
    with client.watch("n", b"\xff") as batch:
        before = batch.get_set("n", "second")
    assert before.value == b"first" and client.pipeline().run() == []


def test_a_load_takes_each_kind_of_ids(client):
    ids = numpy.random.default_rng(1).integers(0, 2**32, 700_000)
    expected = sorted(set(ids.tolist()))
    frame = pandas.DataFrame({"id": ids, "other": 0})
    for key, given, options in [
        ("array", ids, {}),
        ("iterable", iter(ids.tolist()), {}),
        (b"\xffseries", frame["id"].astype("Int64"), {}),
        ("frame", frame, {"column": "id", "ttl": 600}),
    ]:
        assert client.load(key, given, **options) == len(expected)
        assert list(client.members(key if isinstance(key, str) else r'"\xffseries"')) == expected
    assert client.ttl("frame") and client.load("none", numpy.array([])) == 0
    assert (
        client.load("named", pandas.DataFrame({"user": [f"u{n % 15_000}" for n in range(25_000)]}), dictionary="users")
        == 15_000
    )
    for wrong in (
        frame,
        [-1],
        numpy.ma.array([1, 2], mask=[0, 1]),
        numpy.array([1, 2**32]),
        pandas.Series([1, None]),
        ["ann"],
        numpy.zeros((2, 2), int),
    ):
        with pytest.raises(bitshard.InvalidArgument) as raised:
            client.load("wrong", wrong)
        assert not raised.value.may_have_applied
    assert not client.exists("wrong")
    with pytest.raises(bitshard.InvalidArgument, match="missing") as raised:
        client.load("partly", pandas.Series(["ann"] * 10_001 + [None]), dictionary="users")
    assert raised.value.may_have_applied


def test_reports_have_the_figures_of_the_command_line_and_draw_themselves(up, client):
    up.import_events()
    client.set_bits("country:<b>&\x01", [1])
    steps, variants = ["ev:view:%F", "ev:buy:%F"], ["exp:control", "exp:offer"]
    actives = client.actives("active:%F", date(2026, 3, 2), pandas.Timestamp(RANGE[1]))
    retention = client.retention("active:%F", *RANGE, period="week", first_seen=True)
    theirs = up.json("retention", "active:%F", *FLAGS, "--period=week", "--first-seen")["cohorts"]
    assert [row["retained"] for row in retention] == [count for cohort in theirs for count in cohort["retained"]]
    reports = [
        (actives, "wau", up.json("actives", "active:%F", *FLAGS)["days"]),
        (
            client.funnel(steps, *RANGE, window_days=2),
            "users",
            up.json("funnel", *steps, *FLAGS, "--window-days=2")["steps"],
        ),
        (client.overlap(["spend > 0", *variants]), "in_both", up.json("overlap", "spend > 0", *variants)["pairs"]),
        (
            client.lifecycle("active:%F", *RANGE, filter="country:de"),
            "dormant",
            up.json("lifecycle", "active:%F", *FLAGS, "--filter=country:de")["periods"],
        ),
        (
            client.frequency("active:%F", *RANGE),
            "users",
            [{"users": users} for users in up.json("frequency", "active:%F", *FLAGS)["users"]],
        ),
        (
            client.experiment(variants, "spend > 0"),
            "conversions",
            up.json("experiment", *variants, "--conversion=spend > 0")["variants"],
        ),
        (
            client.count_by("spend > 0", "country:*"),
            "count",
            up.json("query", "count", "spend > 0", "--by=country:*")["groups"],
        ),
        (
            client.number_stats("spend", percentiles=[50], by="country:*", limit=2),
            "sum",
            up.json("number", "stats", "spend", "--by=country:*", "--limit=2")["groups"],
        ),
    ]
    for report, column, rows in reports:
        assert report.to_pandas()[column].astype(str).tolist() == [str(row[column]) for row in rows] != []
    by_country = client.retention("active:%F", *RANGE, by="country:*")
    for report in [by_country, client.actives("typo:%F", RANGE[0], RANGE[0]), *(report for report, _, _ in reports)]:
        assert xml.dom.minidom.parseString(report.to_svg()).getElementsByTagName("rect").length > 1
        assert "<svg" in report._repr_html_() and "<b>" not in report._repr_html_()
    assert actives.to_pandas()["date"].dt.day.tolist() == list(range(2, 16)) and actives.totals == {"total": 237}
    assert "typo" in client.overlap(["typo", "exp:offer"]).warnings[0]


def test_asyncio_has_the_same_methods(up):
    async def use():
        async with AsyncClient([free_address(), up.grpc]) as client:
            assert sorted(await asyncio.gather(*(client.incr_by("n") for _ in range(50)))) == list(range(1, 51))
            assert await client.load("ids", numpy.arange(1_500_000)) == 1_500_000
            assert [offset async for offset in client.members("ids", start=7, limit=2)] == [7, 8]
            async with await client.watch("n") as batch:
                answer = batch.incr_by("n")
            assert answer.value == 51 and await client.set("large", bytes(5 << 20))
            assert await client.get("large") == bytes(5 << 20)
            assert (await client.restore([record async for record in client.dump("n")])).skipped == 1
            with pytest.raises(bitshard.InvalidArgument, match="column 4"):
                await client.count("a &")

    asyncio.run(use())


@contextlib.contextmanager
def losing_replies(router, request):
    """Yields the address of a proxy that passes a request with these bytes on, and hangs up once it is answered."""

    def carry(source, target, is_outward, has_passed):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if is_outward and request in data:
                    has_passed.set()
                # Of the router's frames, only the answer is this long.
                if not is_outward and has_passed.is_set() and len(data) > 60:
                    break
                target.sendall(data)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                near, has_passed = listener.accept()[0], threading.Event()
                far = socket.create_connection(tuple(router.rsplit(":", 1)))
                for arguments in ((near, far, True, has_passed), (far, near, False, has_passed)):
                    threading.Thread(target=carry, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_write_whose_reply_is_lost_applies_once(up, client):
    with losing_replies(up.grpc, b"counter") as proxy:
        for options in ({"patience": 0.3}, {"request_ids": False}):
            with pytest.raises(bitshard.Unavailable) as raised:
                Client(proxy, **options).incr_by("counter")
            assert raised.value.may_have_applied
        with pytest.raises(bitshard.Unavailable) as raised:
            Client(proxy, patience=0).get("counter")
        assert not raised.value.may_have_applied and client.get("counter") == b"2"
        # Of two calls, one begins at the proxy.
        both = Client([proxy, up.grpc])
        assert [both.incr_by("counter"), both.incr_by("counter")] == [3, 4]


def test_a_write_that_never_left_has_not_applied():
    with pytest.raises(bitshard.Unavailable) as raised:
        Client([free_address(), free_address()], patience=0).set_bit("a", 1)
    assert not raised.value.may_have_applied


def test_a_command_that_fails_between_its_steps_may_have_applied(start_up):
    client = Client(start_up("--max-feature-level", "1").grpc)
    client.assign_names("no bitmap", ["ann"])
    with pytest.raises(bitshard.FailedPrecondition) as raised:
        client.mark_names("users", "no bitmap", ["bob"])
    assert raised.value.may_have_applied and client.count_names("users") == 1


def test_tokens_and_tls(start_up, tls_flags, tmp_path):
    router = start_up(*tls_flags, env=TOKENS).grpc

    def connect(role):
        return Client(router, token=f"the-{role}-token", tls=tmp_path / "cert.pem", tls_server_name="localhost")

    assert connect("write").set_bit("a", 1) is False and connect("read").get_bit("a", 1)
    for call in (
        lambda: connect("read").set_bit("a", 2),
        lambda: connect("read").load("a", [2]),
        connect("no").db_size,
    ):
        with pytest.raises(bitshard.AuthError) as raised:
            call()
        assert not raised.value.may_have_applied
    with pytest.raises(bitshard.Unavailable):
        Client(router, token="the-read-token", tls=True, patience=0).db_size()


def test_the_types_reach_a_users_program(tmp_path):
    (tmp_path / "program.py").write_text(
        "from bitshard import AsyncClient, Client\n"
        "count: int = Client().count('a') + next(Client().members('a')) + Client().pipeline().count('a').value\n"
        "async def ask() -> bytes | None: return await AsyncClient().get('a')\n"
        "text: str = Client().count('a')\n"
        "Client().set_bit('a', 'one')\n"
        "Client().set('a', 'b', tll=5)\n"
    )
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "program.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert re.findall(r"program.py:(\d+): error", checked.stdout) == ["4", "5", "6"], checked.stdout


def test_code_that_a_program_has_generated_still_imports(up):
    example = subprocess.run([sys.executable, CHECKOUT / "examples/client.py", up.grpc], capture_output=True, text=True)
    assert "came on either day: 3" in example.stdout, example.stderr


def test_the_copy_from_git_works_without_pandas(up):
    program = (
        f"import bitshard; c = bitshard.Client('{up.grpc}'); c.load('a', [4]); print(c.overlap(['a', 'a']).totals)"
    )
    assert b"'in_all': 1" in subprocess.check_output([os.environ["BARE_PYTHON"], "-I", "-c", program])


def test_the_manual_is_true(up):
    up.import_events()
    manual = (CHECKOUT / "docs/python.md").read_text().replace("127.0.0.1:50051", up.grpc).replace("```", "")
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(doctest.DocTestParser().get_doctest(manual, {}, "python.md", None, 0))
    assert (failed, attempted > 10) == (0, True)
