"""The table, the CSV, the merged trace, and the page in a real browser."""

import csv
import io
import json
import os
import re
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

from support import REQUIRED, copy_job, counts, run
from traces import loop, overlapping, span, step, write
from xprof_tags import analysis

HOSTILE = ['</td><img src=x onerror="document.title=1">', "=cmd|' /C calc'!A0", 'a,"b"\n{{ 7*7 }}']


@pytest.fixture
def job():
    for rank in (0, 1):
        steps = [{"data": 30, "forward": 10 + n, **dict.fromkeys(HOSTILE, 1)} for n in range(8)]
        loop(f"job/{rank}.json", steps, rank=rank)
    write("job/w.json", span("decode", 1, 9), overlapping("task", 2, 20), worker=True, pid=2)
    return "job"


def test_the_default_table_fits_a_screen_and_keeps_the_longest(cli):
    many = [span(f"op {n // 2}", n, n + 0.5) for n in range(19_000)]
    path = write("a", *many, span("outer", 20_000, 20_100), span("inner", 20_001, 20_099))
    lines = cli("report", path)[1].splitlines()
    assert len(lines) <= 50
    assert max(map(len, lines)) <= 80
    assert [line.split()[0] for line in lines[-3:]] == ["outer", "inner", "and"]


def test_all_shows_every_rank(job, cli):
    assert "Rank 1" not in cli("report", job)[1]
    assert "Rank 1" in cli("report", job, "--all")[1]


def test_csv_cells_stay_text(job, cli):
    table = list(csv.DictReader(io.StringIO(cli("report", job, "--format", "csv")[1])))
    names = [row["name"] for row in table if (row["rank"], row["worker"]) == ("1", "False")]
    assert names == ["data", "forward", HOSTILE[0], "'" + HOSTILE[1], 'a,"b"\\n{{ 7*7 }}']
    assert (table[0]["count"], table[0]["total_ns"]) == ("8", "240000000")


def test_the_merged_trace_has_every_rank_and_worker_and_reads_back(job, cli):
    assert cli("report", job, "--format", "perfetto", "-o", "all.json")[:2] == (0, "")
    events = json.loads(Path("all.json").read_text())["traceEvents"]
    titles = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    assert sorted(titles.values()) == ["rank 0", "rank 0 worker 2", "rank 1"]
    merged, parts = analysis.load("all.json"), analysis.load(job)
    assert (merged["tags"], merged["steps"]) == (parts["tags"], parts["steps"])
    assert counts(merged, worker=True) == {"decode": 1, "task": 1}


@pytest.fixture
def browser():
    if "browser" not in REQUIRED and not shutil.which("chromedriver"):
        pytest.skip("needs Chromium and its driver")
    selenium = (__import__ if "browser" in REQUIRED else pytest.importorskip)("selenium.webdriver")
    webdriver = getattr(selenium, "webdriver", selenium)
    options = webdriver.ChromeOptions()
    flags = "headless disable-gpu disable-background-networking disable-component-update"
    if os.geteuid() == 0:
        flags += " no-sandbox"  # Chromium refuses to start as root with its sandbox.
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.mark.browser
def test_the_page(job, cli, browser):
    assert cli("report", job, "-o", "report.html")[0] == 0
    browser.set_window_size(500, 900)
    browser.get(Path("report.html").absolute().as_uri())

    def each(selector, value):
        return browser.execute_script(
            f"return [...document.querySelectorAll(arguments[0])].map(e => {value})", selector
        )

    assert browser.title == "xprof-tags report"
    assert each("section", "e.id") == ["findings", "steps", "tags", "ranks"]
    assert each(".finding b", "e.innerText") == ["data-bound"]
    assert each("#tags .name", "e.textContent")[2:4] == HOSTILE[:2]
    assert each("img, script[src], link", "1") == browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert each("html", "e.scrollWidth <= e.clientWidth") == [True]
    boxes = each("#steps details:first-of-type rect", "e.getBoundingClientRect().toJSON()")
    assert len(boxes) == 8 * 5
    assert boxes[0]["height"] / boxes[1]["height"] == pytest.approx(3, rel=0.01)
    assert boxes[1]["bottom"] == pytest.approx(boxes[0]["top"], abs=0.1)
    assert len(set(each("#steps rect", "e.getAttribute('fill')"))) == 5


@pytest.mark.browser
def test_the_pages_columns_sort_and_children_stay_under_their_parents(cli, browser):
    tags = {"b": (0, 10), "b9": (1, 2), "b10": (3, 8), "a": (10, 40), "c": (40, 45)}
    path = write("a", step(0, 0, 50), *(span(name, *times) for name, times in tags.items()))
    cli("report", path, "-o", "report.html")
    browser.get(Path("report.html").absolute().as_uri())

    def after_a_click_on(heading):
        browser.find_element("xpath", f"//th/button[text()='{heading}']").click()
        cells = browser.find_elements("css selector", "#tags table tr td:first-child")
        return " ".join(cell.text for cell in cells[:6])

    assert after_a_click_on("total") == "a b b10 b9 c (untagged)"
    assert after_a_click_on("total") == "c b b9 b10 a (untagged)"
    assert after_a_click_on("tag") == "a b b9 b10 c (untagged)"
    assert browser.get_log("browser") == []


def test_the_page_names_the_program_the_date_and_the_host(cli):
    run(sys.executable, copy_job("analysis/one_tag", "<b>.py"), "x", ENABLE_PROFILE=1)
    page = cli("report", "xprof_out", "--format", "html")[1]
    facts = dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", page))
    assert facts["Program"].endswith("&#39;&lt;b&gt;.py&#39;</code>")
    assert facts["Host"] == socket.gethostname()
    assert (
        abs(time.mktime(time.strptime(facts["Date"][:19], "%Y-%m-%d %H:%M:%S")) - time.time())
        < 4000
    )


def test_a_narrow_terminal(job, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    out = cli("report", job)[1]
    assert (max(map(len, out.splitlines())) <= 60, "median" in out) == (True, True)
