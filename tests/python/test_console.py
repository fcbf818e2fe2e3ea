"""The console's main jobs, in Debian's Chromium. Figures are compared with those of the command that a page shows."""

import csv
import io
import re
import shlex
import shutil
import subprocess
import xml.dom.minidom

import pytest
from conftest import PROGRAM, TOKENS, free_address, is_ready, wait_for
from playwright.sync_api import expect, sync_playwright

HOSTILE = "<img src=x onerror=alert(1)>'\"&"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    assert shutil.which("chromium"), "Chromium is not installed"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Fails the test if a page runs a dialog, breaks its own policy, or has an error in its script."""
    context, problems = browser.new_context(ignore_https_errors=True), []
    page = context.new_page()
    page.set_default_timeout(60_000)
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
    yield page
    context.close()
    assert problems == []


def click(page, name, role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).first.click()


def fill(page, **fields):
    for label, value in fields.items():
        page.get_by_label(label.replace("_", " "), exact=True).fill(value)


def download(page, name):
    with page.expect_download() as downloaded:
        page.get_by_role("link", name=name, exact=True).click()
    return downloaded.value.path().read_text()


def table(page, section):
    rows = page.locator(f"{section} tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    return [[cell for cell in row if cell] for row in rows]


def assert_is_its_command(page, folder):
    """The page's table and downloads must be what its own command gives."""
    program, *words = shlex.split(page.locator(".command code").inner_text())
    files = ["--csv", folder / "out.csv", "--svg", folder / "out.svg"]
    printed = subprocess.run([PROGRAM, *words, *files], check=True, capture_output=True, text=True).stdout
    lines = printed.split("\n\n")[1].splitlines()[1:]
    assert program == "bitshard" and lines
    assert table(page, "#figures") == [re.split(r"  +", line.strip()) for line in lines]
    assert download(page, "CSV") == (folder / "out.csv").read_text()
    assert download(page, "SVG") == (folder / "out.svg").read_text()
    expect(page.locator(".chart svg")).to_be_visible()


def test_an_empty_cluster_offers_the_demo(page, up):
    page.goto(up.console)
    expect(page.locator("main")).to_contain_text("bitshard import events.csv")
    page.evaluate("new MutationObserver(() => console.log(working.textContent)).observe(working, {childList: true})")
    with page.expect_console_message(lambda message: message.text == "Working…"):
        click(page, "Load the demo", "button")
    expect(page.get_by_role("row", name="demo:active:%F")).to_contain_text("2026-01-01 to 2026-03-31")


def test_every_report_equals_the_command_line(page, up, tmp_path):
    up.import_events()
    page.goto(up.console)
    click(page, "active:%F")
    assert_is_its_command(page, tmp_path)
    last = up.json("actives", "active:%F", "--to", "2026-03-15")["days"][-1]
    page.locator(".chart .tip").last.hover()
    expect(page.locator("#tip")).to_contain_text(f"2026-03-15 MAU: {last['mau']} WAU: {last['wau']} DAU: {last['dau']}")

    fill(page, From="2026-03-05", Only_these_users="spend > 0", Break_down_by="country:*")
    click(page, "Run", "button")
    shared, figures = page.url, table(page, "#figures")
    assert_is_its_command(page, tmp_path)
    for report, fields in {
        "Retention": {},
        "Lifecycle": {},
        "Frequency": {},
        "Funnel": {"Step_1": "ev:view:%F", "Step_2": "ev:cart:%F", "Step_3": "ev:buy:%F", "Within_days": "2"},
        "Overlap": {"Set_1": "exp:offer", "Set_2": "spend > 50"},
        "Experiment": {"Variant_1": "exp:control", "Variant_2": "exp:offer", "Converted": "spend > 50"},
        "Statistics": {"Percentiles": ""},
        "Breakdown": {"Users": "exp:offer"},
        "Top users": {"How_many": "3"},
    }.items():
        click(page, report)
        fill(page, **fields)
        click(page, "Run", "button")
        assert_is_its_command(page, tmp_path)
    page.go_back()
    page.go_back()
    expect(page.get_by_label("Users", exact=True)).to_have_value("exp:offer")
    page.goto(shared)
    assert table(page, "#figures") == figures


def test_a_report_that_cannot_be_made_says_why_and_keeps_its_form(page, up):
    up.import_events()
    page.goto(f"{up.console}reports/actives")
    fill(page, Only_these_users="spend >")
    click(page, "Run", "button")
    expect(page.get_by_role("alert")).to_contain_text("<HERE>")
    expect(page.get_by_label("Only these users")).to_have_value("spend >")
    fill(page, Only_these_users="typo", Break_down_by="country:*", Largest_groups="many")
    click(page, "Run", "button")
    expect(page.get_by_role("alert")).to_contain_text("“Largest groups” cannot be “many”")
    page.goto(f"{up.console}reports/overlap?sets=typo&sets=exp:offer")
    expect(page.locator(".notice")).to_contain_text("1 key is missing, and counted as empty: typo")


def test_a_query_is_written_by_keyboard_paged_downloaded_and_stored(page, up):
    up.import_events()
    page.goto(f"{up.console}query")
    page.keyboard.type("try:u")
    expect(page.get_by_role("option", name="country:us")).to_be_visible()
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type(" && 1")
    with page.expect_navigation():
        page.keyboard.press("Control+Enter")
    assert page.locator(".place").inner_html() == "country:us &amp;<mark>&amp;</mark> 1"
    page.wait_for_load_state()
    assert page.evaluate("document.querySelector('textarea').selectionStart") == 12

    expression = "country:us & ~typo"
    page.locator("textarea").fill(expression)
    click(page, "Run", "button")
    expect(page.locator(".notice")).to_contain_text("missing, and counted as empty: typo")
    expected = [line.split("\t") for line in up.run("query", "list", expression, "--dictionary", "users").splitlines()]
    expect(page.locator("#count")).to_have_text(str(len(expected)))
    listed = table(page, "#result")
    while page.get_by_role("link", name="Next page").count():
        click(page, "Next page")
        listed += table(page, "#result")
    assert listed == expected and list(csv.reader(io.StringIO(download(page, "CSV"))))[1:] == expected

    fill(page, Key="country:de")
    click(page, "Store", "button")
    expect(page.get_by_role("alert")).to_contain_text("country:de exists")
    expect(page.get_by_label("Key", exact=True)).to_have_value("country:de")
    fill(page, Key="users")
    page.get_by_label("Replace").check()
    click(page, "Store", "button")
    expect(page.get_by_role("alert")).to_contain_text("users is a dictionary")
    page.wait_for_load_state()
    fill(page, Key="americans")
    click(page, "Store", "button")
    expect(page.locator("#result")).to_contain_text(f"Set bits{len(expected)}")
    assert up.run("query", "count", "americans ^ country:us") == "0\n"
    page.go_back()
    expect(page.locator("#count")).to_have_text(str(len(expected)))

    for typed, completed in [
        ('"a b" | "country:f', '"a b" | country:fr'),
        ('any(days("act', "any(days(active:%F, 2026-03-02, 2026-03-15"),
    ]:
        page.locator("textarea").fill(typed)
        page.locator(".suggestions li").first.click()
        expect(page.locator("textarea")).to_have_value(completed)


def test_keys_are_paged_and_a_user_is_looked_up(page, up):
    up.import_events()
    page.goto(f"{up.console}keys")
    first = table(page, "#result")
    click(page, "Next page")
    keys = [row[0] for row in first + table(page, "#result")]
    assert keys == sorted(set(keys)) and len(keys) == 63
    page.get_by_role("searchbox").fill("y:fr")
    click(page, "Search", "button")
    count = up.run("query", "count", "country:fr").strip()
    assert [row[:3] for row in table(page, "#result")] == [["country:fr", "bitmap", count]]
    click(page, "country:fr")
    tips = page.locator(".chart .tip").evaluate_all("tips => tips.map(tip => tip.dataset.tip ?? tip.textContent)")
    assert sum(int(tip.rpartition(" ")[2]) for tip in tips) == int(count)
    click(page, "users")
    click(page, "Look up a user")
    fill(page, User="user66")
    click(page, "Look up", "button")
    expect(page.locator("#result")).to_contain_text("spend124.99")
    expect(page.locator("#properties")).to_contain_text("country:fr")
    days = [f"2026-03-{day:02}" for day in range(2, 16)]
    active = [day for day in days if "user66\n" in up.run("query", "list", f"active:{day}", "--dictionary", "users")]
    assert page.locator(".calendar", has_text="active:%F").locator("time").all_text_contents() == active != []


def test_a_name_is_looked_up_in_keys_from_before_the_upgrade(page, start_up, tmp_path):
    up = start_up("--max-feature-level", "1")
    (tmp_path / "events.csv").write_text("user,at\n1,2026-03-01\n0,2026-03-02\n")
    flags = "--id-column user --time-column at --dictionary users --key-pattern d:%F"
    up.run("import", str(tmp_path / "events.csv"), *flags.split())
    offset = up.run("query", "list", "d:2026-03-01").strip()
    page.goto(f"{up.console}keys/user?user=1")
    expect(page.locator("#result")).to_contain_text(f"Name1Offset{offset}")
    assert page.locator("time").all_text_contents() == ["2026-03-01"]


def test_keys_and_names_stay_text_and_no_page_is_wider_than_a_phone(page, up, tmp_path):
    rows = [["user", "at", "kind"], [HOSTILE, "2026-03-01", HOSTILE], ["=1+1", "2026-03-01", "=2+2" + "x" * 150]]
    with open(tmp_path / "events.csv", "w") as file:
        csv.writer(file).writerows(rows)
    flags = "--id-column user --time-column at --dictionary users --key-pattern e:%{kind}:%F --property k:%{kind}"
    up.run("import", str(tmp_path / "events.csv"), *flags.split())
    page.set_viewport_size({"width": 360, "height": 700})

    def assert_is_sound():
        expect(page.locator("main")).to_contain_text(HOSTILE[:28])
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url

    for path in ("", "keys", "keys/user?user=0&is=offset", 'query?expression=any(keys("k:*"))'):
        page.goto(up.console + path)
        assert_is_sound()
    assert list(csv.reader(io.StringIO(download(page, "CSV"))))[1:] == [["0", HOSTILE], ["1", "'=1+1"]]
    click(page, "Start")
    click(page, "Users of each")
    assert_is_sound()
    assert xml.dom.minidom.parseString(download(page, "SVG")).getElementsByTagName("img").length == 0


def test_a_reader_signs_in_over_tls_and_is_offered_no_write(page, start_up, tls_flags):
    up = start_up(*tls_flags, "--tls-optional", env=TOKENS)
    up.import_events(env={"BITSHARD_TOKEN": "the-write-token"})
    assert up.console.startswith("https://")
    page.goto(f"{up.console}query?expression=exp:offer")
    for token in ("a guess", "the-read-token"):
        expect(page.locator("#count")).to_have_count(0)
        fill(page, Token=token)
        click(page, "Sign in", "button")
    expect(page.locator("#count")).to_have_text("116")
    expect(page.get_by_role("button", name="Store")).to_have_count(0)
    (cookie,) = page.context.cookies()
    assert cookie["secure"] and cookie["httpOnly"] and "the-read-token" not in cookie["value"]
    click(page, "Cluster")
    expect(page.locator("main")).to_contain_text("needs the admin token")
    click(page, "Sign out", "button")
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_cluster_page_follows_a_resize_and_a_failure(page, start, tmp_path):
    addresses, http = [free_address() for _ in range(3)], free_address()
    # A debug build stops a move at a step while this folder has that step's file.
    pause, hooks = tmp_path / "pause-move-frozen", {"BITSHARD_TEST_HOOKS": str(tmp_path)}
    nodes = [
        start("node", "--data", address.replace(":", "-"), "--listen", address, env=hooks) for address in addresses
    ]
    subprocess.run([PROGRAM, "cluster", "apply", "--shard", ",".join(addresses)], check=True)
    ports = ["--grpc", "127.0.0.1:0", "--resp", "127.0.0.1:0", "--http", http]
    router = start("router", "--nodes", ",".join(addresses), "--console", *ports)
    wait_for(lambda: is_ready(http), "the router")
    page.goto(f"http://{http}/cluster")
    expect(page.locator("#verdict")).to_contain_text("The cluster is healthy")
    expect(page.locator("#shards .badge")).to_have_count(3)
    pause.touch()
    start("node", "--data", "added", "--listen", added := free_address())
    resize = start("cluster", "apply", "--shard", ",".join(addresses), "--shard", added)
    expect(page.locator("#resize")).to_contain_text(re.compile("Still to move: .* from shard 0 to shard 1"))
    pause.unlink()
    assert resize.wait(60) == 0
    expect(page.locator("#resize")).to_have_count(0)
    nodes[0].kill()
    expect(page.locator("#verdict")).to_contain_text(re.compile(f"is degraded.*{addresses[0]} does not answer"))
    nodes[1].kill()
    expect(page.locator("#verdict")).to_contain_text("shard 0 has no leader, so its keys are not served")
    router.kill()
    expect(page.get_by_role("alert")).to_contain_text("The router does not answer")
