"""The report's page and the diff's, as text and in a real browser."""

import itertools
import os
import re
import shutil
import socket
import sys
import time
from html import unescape
from pathlib import Path

import numpy as np
import pytest

from support import REQUIRED, copy_job, run
from traces import MIB, line, loop, measurement, memory_loop, span, step, write
from xprof_tags import analysis

HOSTILE = ['</td><img src=x onerror="document.title=1">', 'a,"b" {{ 7*7 }} $x$']
SOURCE = 'save("<b>", x >> 1)'
PHASES = ["data", "forward", "backward", "clip", "optimizer", "ema", "log"]


def job(folder, ranks, steps=20, slow_rank=None):
    """Ranks with lines and memory. All stall in every fifth step, and one may load slowly."""
    for rank in range(ranks):
        late = 30 * (rank == slow_rank)
        events, samples, now = [], [], 1
        for number in range(steps):
            start = now
            times = dict.fromkeys(PHASES, 2) | {"data": 2 + late, "allreduce": 40 - late}
            for name, ms in (times | {"save": 200 * (number % 5 == 4)}).items():
                events += span(name, now, now + ms) if ms else []
                for at in range(now, now + ms, 5):
                    samples += [at * 1000 + 500, 0, 2 if name == "save" else 1]
                now += ms
            events += step(number, start, now)
            events += measurement(start, of="step measurement", memory_bytes=680 * MIB)
        events += line("line", id=1, file="train.py", line=4, function="f", source="work()")
        events += line("line", id=2, file="train.py", line=42, function="f", source=SOURCE)
        events += line("samples", start_ns=0, samples=samples) + line("notes", memory="allocator")
        write(f"{folder}/{rank}.json", events, rank=rank, window=(0, now))
    return folder


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, html, width=1100, scheme="light"):
        Path("page.html").write_text(html, "utf-8")
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.driver.get(Path("page.html").absolute().as_uri())

    def each(self, selector, value="e.innerText"):
        return self.driver.execute_script(
            f"return [...document.querySelectorAll(arguments[0])].map(e => {value})", selector
        )

    def boxes(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def colors(self, selector, name):
        values = self.each(selector, f"getComputedStyle(e).{name}")
        return [np.array(re.findall(r"\d+", value)[:3], float) / 255 for value in values]

    def click(self, xpath):
        self.driver.find_element("xpath", xpath).click()

    def assert_self_contained(self):
        assert self.each("img, script[src], link", "1") == self.driver.get_log("browser") == []
        assert self.driver.execute_script("return performance.getEntriesByType('resource')") == []
        assert self.each("html", "e.scrollWidth <= e.clientWidth") == [True]


@pytest.fixture(scope="module")
def page():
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
        yield Page(driver)


@pytest.fixture
def html(cli):
    def of(*arguments):
        code, out, _ = cli(*arguments, "--format", "html")
        assert code == 0
        return out

    return of


@pytest.mark.browser
def test_the_first_screen_has_the_answer_once(page, html):
    page.open(html("report", loop("a", [{"data": 30, "forward": 9 + n % 3} for n in range(9)])))
    assert page.each(".figures p") == ["40ms mean step", "40ms median"]
    assert page.each("body")[0].count("mean step") == page.each("body")[0].count("(0 to 8)") == 1
    assert page.each(".answer h2") == ["Where the time goes", "Why, and what to do"]
    assert page.each(".answer .legend") == ["data 75.0% 30ms forward 25.0% 10ms "]
    assert page.each(".finding h3") == ["data-bound"]
    assert page.boxes(".answer")[0]["bottom"] < 800


@pytest.mark.browser
def test_names_stay_text_and_a_phone_needs_no_sideways_scrolling(page, html):
    before, after = (loop(ms, [dict.fromkeys(HOSTILE, int(ms))] * 8) for ms in ("5", "9"))
    for arguments in (["report", before], ["diff", before, after]):
        page.open(html(*arguments), width=390)
        assert page.driver.title == f"xprof-tags {arguments[0]}"
        assert page.each(".name")[:2] == HOSTILE
        page.assert_self_contained()


@pytest.mark.browser
def test_bars_are_to_scale_and_in_line(page, html):
    events = span("evaluate", 320, 400)
    for n in range(8):
        events += step(n, 40 * n, 40 * n + 40) + span("data", 40 * n, 40 * n + 30)
        events += span("a_far_longer_name_" * 4, 40 * n + 30, 40 * n + 40)
    page.open(html("report", write("a", events, window=(0, 400))))
    data, other = page.boxes("#steps .plot path")
    assert data["height"] / other["height"] == pytest.approx(3, rel=0.01)
    assert other["bottom"] == pytest.approx(data["top"], abs=0.1)
    bars = page.boxes("#tags tbody .meter i")
    assert len({round(bar["left"]) for bar in bars}) == 1
    widths = np.array([bar["width"] for bar in bars]) / page.boxes(".meter")[0]["width"]
    assert widths == pytest.approx([0.75, 0.25, 0.2], abs=0.01)


@pytest.mark.browser
def test_a_finding_leads_to_its_steps_ranks_and_lines(page, html):
    page.open(html("report", job("job", 12, slow_rank=9)))

    def follow(finding, link):
        page.click(f"//*[@id='finding-{finding}']//a[text()='{link}']")
        assert 0 <= page.boxes(":target")[0]["top"] < 800
        return page.each(":target")[0]

    def marked_columns(count):
        inside = (
            f"[...Array({count}).keys()].filter(x => e.isPointInFill(new DOMPoint(x + .5, .5)))"
        )
        return page.each(":target path", inside)[0]

    assert page.each("#finding-stalls code") == [SOURCE]
    assert SOURCE in follow("stalls", "train.py:42")
    assert "train.py:4" not in page.each("#finding-stalls a")
    follow("stalls", "steps 4, 9, 14 and 19")
    assert marked_columns(20) == [4, 9, 14, 19]
    follow("straggler", "1 of 12 ranks")
    assert marked_columns(12) == [9]
    assert re.search(r"^Rank 9.*data\s+\S+%\s+32ms", follow("straggler", "tags of rank 9"), re.S)
    page.assert_self_contained()


@pytest.mark.browser
def test_reports_in_one_notebook_link_only_to_themselves(page):
    passes = loop("a", [{"data": 30, "backward": 10}] * 20 + [{"data": 30, "validate": 9}] * 20)
    reports = [analysis.Report(path) for path in (passes, passes, job("job", 3, slow_rank=1))]
    page.open("".join(report._repr_html_() for report in reports))
    ids = page.each("[id]", "e.id")
    assert len(ids) == len(set(ids))
    is_own = "e.closest('.xprof-tags').contains(document.getElementById(e.hash.slice(1)))"
    assert set(page.each("a", is_own)) == {True}


#: Machado, Oliveira and Fernandes (2009): protanopia, deuteranopia and tritanopia, on linear RGB.
COLOR_BLINDNESS = [
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]
TO_XYZ = np.array([[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]])


def xyz(color, vision):
    linear = np.where(color > 0.04045, ((color + 0.055) / 1.055) ** 2.4, color / 12.92)
    return TO_XYZ @ np.clip(vision @ linear, 0, 1)


def lab(color, vision):
    x, y, z = np.cbrt(xyz(color, vision))
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.browser
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_colours_stay_apart_for_the_colour_blind_and_text_has_contrast(page, html, scheme):
    steps = [dict.fromkeys([*PHASES, "eighth", None], 5)] * 8
    page.open(html("report", loop("a", steps)), scheme=scheme)
    fills = page.colors("#steps .plot path", "fill")
    assert len(fills) == 9
    normal = np.eye(3)
    for vision in (normal, *map(np.array, COLOR_BLINDNESS)):
        for one, other in itertools.combinations(fills, 2):
            assert np.linalg.norm(lab(one, vision) - lab(other, vision)) > 15
    (paper,) = page.colors(".xprof-tags", "backgroundColor")
    assert (paper.mean() < 0.5) == (scheme == "dark")
    pairs = [(ink, paper) for ink in page.colors("h2, a, th, .soft", "color")]
    pairs += zip(
        *(page.colors(".bar i", name) for name in ("color", "backgroundColor")), strict=True
    )
    for pair in pairs:
        darker, lighter = sorted(xyz(color, normal)[1] + 0.05 for color in pair)
        assert lighter / darker >= 4.5


@pytest.mark.browser
def test_columns_sort_and_children_stay_under_their_parents(page, html):
    tags = {"b": (0, 10), "b9": (1, 2), "b10": (3, 8), "a": (10, 40), "c": (40, 45)}
    path = write("a", step(0, 0, 50), *(span(name, *times) for name, times in tags.items()))
    page.open(html("report", path))

    def after_a_click_on(heading):
        page.click(f"//th/button[text()='{heading}']")
        return " ".join(page.each("#tags td:first-child")[:6])

    assert after_a_click_on("total") == "a b b10 b9 c (untagged)"
    assert after_a_click_on("total") == "c b b9 b10 a (untagged)"
    assert after_a_click_on("tag") == "a b b9 b10 c (untagged)"
    page.assert_self_contained()


@pytest.mark.browser
def test_short_tags_are_shown_on_request(page, html):
    page.open(html("report", loop("a", [dict.fromkeys("abcdefghijklmnopqrst", 1)] * 2)))
    assert sum(page.each("#tags .name", "e.checkVisibility()")) == 15
    page.click("//label[contains(., 'Show 5 shorter tags')]")
    assert sum(page.each("#tags .name", "e.checkVisibility()")) == 20


@pytest.mark.browser
def test_the_diffs_page(page, cli):
    before, after = (loop(ms, [{"data": 10, "forward": int(ms)}] * 12) for ms in ("10", "30"))
    assert cli("diff", before, after, "-o", "diff.html", "--fail-slower", "10%")[:2] == (1, "")
    page.open(Path("diff.html").read_text("utf-8"))
    assert page.each(".answer > p") == cli("diff", before, after)[1].split("\n\n")[0].splitlines()
    assert page.each(".verdict") == ["The step is slower: 20ms -> 40ms on average (2.0x)."]
    widths = np.array([box["width"] for box in page.boxes(".bar i")])
    assert widths / widths[0] == pytest.approx([1, 1, 1, 3], rel=0.01)
    first_axis, second_axis = page.each(".ticks")
    assert first_axis == second_axis
    page.click("//th/button[text()='change']")
    assert page.each(".tags tbody tr")[0].split() == ["forward", "10ms", "30ms", "3.0x", "slower"]
    page.assert_self_contained()


@pytest.mark.parametrize(
    "after",
    [[{"x": 0}] * 8, [{"other": 1}] * 2, [], [{"x": 5}] * 20 + [{"validate": 5}] * 20],
    ids=["no time", "few steps", "no steps", "another pass"],
)
def test_the_diffs_page_says_what_the_table_says_of_odd_runs(cli, html, after):
    runs = loop("a", [{"x": 5}] * 8), loop("b", after)
    verdicts = re.findall('verdict">(.*?)<', html("diff", *runs))
    assert verdicts
    assert all(unescape(verdict) in cli("diff", *runs)[1] for verdict in verdicts)


def test_1024_ranks_would_fit_in_5_mb(html):
    """Beyond the few ranks that are shown in full, each adds the same number of bytes."""
    few, more = (html("report", job(f"job{count}", count, slow_rank=9)) for count in (12, 44))
    assert len(few) + (len(more) - len(few)) / 32 * 1024 < 2e6
    in_full = set(re.findall(r'id="tags-(\d+)"', more))
    assert {"0", "9"} <= in_full
    assert len(in_full) <= 6
    assert len(re.findall(r'id="tags-\d+"', html("report", "job12", "--all"))) == 12


def test_a_line_that_runs_in_two_tags_is_linked_in_the_one_that_the_finding_names(html):
    events = span("evaluate", 401, 601)
    for start in range(1, 401, 20):
        events += step(start // 20, start, start + 20) + span("forward", start, start + 20)
    samples = [value for ms in range(1, 601) for value in (ms * 1000 + 500, 0, 1)]
    events += line("line", id=1, file="net.py", line=7, function="f", source="net(x)")
    text = html("report", write("a", events, line("samples", start_ns=0, samples=samples)))
    (target,) = re.findall(r'href="#(line-.*?)">net.py:7', text)
    assert "<td>evaluate</td>" in text.split(f'id="{target}"')[1].split("</tr>")[0]


def ticks(text):
    return re.findall("<span>(.*?)</span>", re.findall('class="ticks">(.*)', text)[-1])


@pytest.mark.parametrize(
    ("mib", "expected"),
    [
        (0.05, "500MiB 500.2MiB 500.4MiB 500.6MiB 500.8MiB 501MiB 501.2MiB"),
        (10, "500MiB 520MiB 540MiB 560MiB 580MiB"),
        (500, "0GiB 1GiB 2GiB 3GiB 4GiB 5GiB"),
    ],
)
def test_the_memory_axis_has_distinct_round_ticks(html, mib, expected):
    assert ticks(html("report", memory_loop("a", [{"x": mib}] * 8))) == expected.split()


def test_a_long_warm_up_does_not_flatten_the_other_steps(html):
    text = html("report", loop("a", [{"x": 2000}] + [{"x": 10}] * 19))
    assert ticks(text)[-1] == "10ms"
    assert "The warm-up is cut off: a step takes up to 2s." in text
    assert '<a href="#steps-warm-up">step 0</a>' in text


@pytest.mark.parametrize("epoch_length", [900, 300])
def test_a_long_runs_marks_are_under_the_bars_that_hold_the_steps(html, epoch_length):
    ends = np.cumsum([0] + [2000 if n in (100, 450, 700) else 10 for n in range(900)]).tolist()
    events = [step(n % epoch_length, *ends[n : n + 2]) for n in range(900)]
    events += [span("x", *ends[n : n + 2]) for n in range(900)]
    marks = html("report", write("a", *events)).split('id="steps-stalls"')[1].split("</svg>")[0]
    assert re.findall(r"M(\d+) ", marks) == ["33", "150", "233"]


@pytest.mark.parametrize("recorded", [{}, {"color": "#6C71C4"}])
def test_evaluate_and_forward_differ_in_colour(html, recorded):
    events = span("evaluate", 80, 120, args=recorded)
    for n in range(8):
        events += step(n, 10 * n, 10 * n + 10) + span("forward", 10 * n, 10 * n + 9, args=recorded)
    path = write("a", events)
    swatches = re.findall(r'swatch (\w+)"></i><span class="name">', html("report", path))
    assert len(set(swatches)) == len(swatches) == 2
    in_json = {tag["color"] for tag in analysis.load(path)["tags"]}
    assert len(in_json) == (1 if recorded else 2)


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
