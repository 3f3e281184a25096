"""The HTML pages, in a real Chromium."""

import itertools
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from _shared.display.pages import Mark, time_chart
from _shared.display.pages import page as page_of
from chats import HOUR, Chats
from logs import on, rows
from support import absent, call

HOSTILE = '</pre></title><script>document.title="ran"</script><img src="http://127.0.0.1:9/x"> password=hunter2-Zx9 '
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def opened():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or absent("Chromium"), args=FLAGS)

        def open_page(name, **options):
            page = browser.new_page(viewport={"width": 360, "height": 740}, offline=True, **options)
            asked = []
            page.on("request", lambda request: asked.append(request.url))
            page.goto(Path(name).absolute().as_uri())
            assert len(asked) == 1 and page.locator("script, img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            assert "hunter2" not in Path(name).read_text()
            return page

        yield open_page


def test_a_transcript(database, opened):
    calls = [("look", {"text": HOSTILE}, "found it " + "x" * 900), ("pay", {}, f"Error: {HOSTILE}")]
    Chats(database.saver()).say(HOSTILE[:60], HOSTILE, calls=calls, metadata={HOSTILE: HOSTILE})
    flags = "--db", database.url, "--thread-id", HOSTILE[:60], "--html"
    assert [call("transcript", *flags, "t.html").code for _ in range(2)] == [0, 0]
    page = opened("t.html")
    assert '<script>document.title="ran"</script>' in page.locator("#event-1").inner_text()
    assert not page.get_by_text("found it").is_visible()
    page.locator("#event-3 summary").click()
    assert page.get_by_text("found it").is_visible() and "failed call" in page.locator("#event-7").inner_text()
    assert (page.locator("rect").count(), page.locator(".lane").count()) == (3, 5)
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) != opened("t.html", color_scheme="dark").evaluate(background)
    Path("mine.html").write_text("mine")
    assert call("transcript", *flags, "mine.html").is_refusal(2, "exists")


def test_five_thousand_events(opened):
    assert on("transcript", rows([("look", {"n": n}, "x" * 200) for n in range(5000)]), "--html", "t.html").code == 0
    page = opened("t.html")
    page.locator("#event-5000 summary").click()
    assert '"n": 4999' in page.locator("#event-5000").inner_text()


def test_the_monitor(database, opened):
    chats = Chats(database.saver())
    for hour in range(7):
        chats.say(f"t{hour}", ago=(hour + 0.5) * HOUR, calls=[("look", {}, "found")], seconds=2)
    chats.say(HOSTILE, ago=60, raises=HOSTILE)
    hours = call("monitor", "--db", database.url, "--html", "m.html", "--json").data["agents"][0]["hours"]
    assert [(hour["failures"], hour["tokens"], hour["p95"]) for hour in hours[-2:]] == [(0, 46, 2), (1, 46, 2)]
    page = opened("m.html")
    assert [page.locator("svg").nth(number).locator("rect").count() for number in range(3)] == [1, 7, 7]
    assert "<script>" in page.get_by_text("failed threads").locator("..").inner_text()


def test_the_review(database, opened):
    chats = Chats(database.saver())
    for hour in range(48):
        release = "1.0" if hour < 12 else "1.1" if hour < 36 else HOSTILE
        failing = {"raises": HOSTILE} if hour >= 36 else {}
        chats.say(f"t{hour}", ago=(48.5 - hour) * HOUR, metadata={"release": release}, **failing)
    findings = call("monitor", "--review", "--db", database.url, "--html", "r.html", "--json").data["findings"]
    page = opened("r.html")
    assert page.locator("article").count() == len(findings)
    item = page.locator("#finding-1")
    assert findings[0]["summary"] in item.locator("h2").inner_text()
    assert "<script>" in item.locator("h2").inner_text()

    figure = item.locator("figure").first
    chart = figure.locator("svg").bounding_box()
    release = figure.get_by_text("1.1", exact=True).bounding_box()
    change = figure.locator(".change").bounding_box()
    assert (release["x"] - chart["x"]) / chart["width"] == pytest.approx(12 / 47, abs=0.01)
    assert (change["x"] + change["width"] - chart["x"]) / chart["width"] == pytest.approx(36 / 47, abs=0.01)
    assert figure.get_by_text("</pre></title>").is_visible()

    assert not item.get_by_text("t36").is_visible()
    item.get_by_text("12 threads", exact=True).click()
    assert item.get_by_text("t36").is_visible()


def test_the_labels_of_many_releases_do_not_cover_each_other(opened):
    marks = [Mark(number / 40, f"2.{number}.0") for number in range(41)]
    chart = time_chart("calls", [(1, "one"), None, (0, "none")], ("then", "now"), marks, Mark(1.2, "changed"))
    Path("c.html").write_text(page_of("Chart", {}, [chart]))
    page = opened("c.html")
    lines = page.locator(".mark:not(.change)")
    boxes = [line.bounding_box() for line in lines.all() if line.inner_text()]
    assert (lines.count(), page.locator("rect").count()) == (41, 2)
    assert len(boxes) > 10
    for one, other in itertools.combinations(sorted(boxes, key=lambda box: box["x"]), 2):
        assert one["y"] != other["y"] or one["x"] + one["width"] <= other["x"]
