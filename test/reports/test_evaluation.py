"""A failed comparison, as people and CI systems are shown it."""

import math
import re
from xml.etree import ElementTree

import pytest

from bnn_perception.model.bundle import load_bundle, write_bundle
from support.browser import opened
from support.commands import read_rows
from support.suites import TRUTH, evaluated, values, write_drive, write_suite

NAME = "a|b <i> @team\x07"


@pytest.fixture(scope="module")
def out(tmp_path_factory, tiny):
    """The new bundle has lost the class road, and steers too far to the left."""
    folder, bundle = tmp_path_factory.mktemp("comparison"), load_bundle(tiny)
    write_drive(folder / "drive", 24)
    write_drive(folder / "stills", 0, 12)
    strange = {"path": "stills", "distribution": "out", "rate": 2}
    suite = write_suite(folder, {"path": "drive", "distribution": "in", **TRUTH}, strange, name=NAME)
    evaluated(suite, tiny, out="old")
    bundle.segmentation.classifier.layers[-1].bias[2] -= 50
    bundle.steering.regressor.layers[-1].bias[0] += 1
    (folder / "worse").mkdir()
    write_bundle(bundle, folder / "worse")
    return folder / "out", evaluated(suite, folder / "worse", "--baseline", folder / "old", status=1)


@pytest.fixture(scope="module")
def browser_page(out):
    with opened(out[0] / "report.html") as page:
        yield page


@pytest.fixture
def folded(browser_page):
    browser_page.emulate_media(media="screen")
    browser_page.set_viewport_size({"width": 1280, "height": 720})
    browser_page.reload()
    browser_page.evaluate("scrollTo(0, 0)")
    return browser_page


@pytest.fixture
def page(folded):
    folded.evaluate("document.querySelectorAll('.fold').forEach(fold => { fold.open = true; })")
    return folded


@pytest.mark.parametrize("size", [{"width": 1280, "height": 720}, {"width": 390, "height": 800}])
def test_the_first_screen_answers_three_questions(folded, out, size):
    folded.set_viewport_size(size)
    wrong, noticed, worse = folded.locator("#answers p").all_inner_texts()
    assert f"{values(out[1])['risk.true_error']:.1%} of a frame's labelled pixels are wrong" in wrong
    assert "The weakest class is road" in wrong
    assert "It flagged 100.0% of frames out of distribution" in noticed
    assert worse.startswith("Yes.")
    box = folded.locator("#answers").bounding_box()
    assert box["y"] + box["height"] < size["height"]
    assert not folded.locator("#segmentation-scores").is_visible()
    folded.click("#segmentation > summary")
    assert folded.locator("#segmentation-scores").is_visible()


def test_each_check_that_fails_says_so_and_each_weak_point_gives_its_bar(folded, out):
    failed = sum(not check["passed"] for check in out[1]["checks"])
    assert f"Checks that fail: {failed}." in folded.inner_text(".verdict")
    assert folded.inner_text("#gate").count("FAIL") == failed > 1
    weak = folded.locator("#findings li:has(.weak) small").all_inner_texts()
    assert len(weak) == sum(not finding["good"] for finding in out[1]["findings"]) > 0
    assert all("should" in bar for bar in weak)


def test_the_baseline_is_named_and_each_score_stands_once_in_words(page):
    assert re.fullmatch(r"Against the baseline, tiny \(\w{8}\)", page.inner_text("#gate h3"))
    (row,) = page.locator("#comparison tr", has_text="IoU of road").all_inner_texts()
    assert re.fullmatch(r"IoU of road\tFAIL Worse\t9\d\.\d%\t0%\t-9\d\.\d points\t.*\t±5 points", row.strip())
    assert page.inner_text("body").count("IoU of road") == 1
    assert not re.search(r"segmentation\.|steering\.\w|ood\.", page.inner_text("body"))


def test_nothing_bad_is_green(page):
    assert "PASS" not in page.inner_text("#checks")
    green = "[...document.querySelectorAll('.good')].map(mark => mark.parentElement.innerText).join()"
    assert not re.search("IoU|RMSE is", page.evaluate(green))
    assert page.evaluate("getComputedStyle(document.querySelector('.verdict')).borderLeftColor") == "rgb(214, 44, 32)"


@pytest.mark.parametrize(
    ("table", "terms"),
    [
        ("frames", "AUROC FPR95"),
        ("segmentation", "ECE mIoU nat"),
        ("segmentation_errors", "AUSE"),
        ("alarm", "flagged alarm"),
    ],
)
def test_each_term_is_explained_beside_its_table(page, table, terms):
    assert {f"{term}:" for term in terms.split()} <= set(page.locator(f"#{table}-scores dt").all_inner_texts())


def test_steering_is_in_degrees_throughout(page, out):
    assert f"{math.degrees(values(out[1])['steering.rmse']):.3g}°" in page.inner_text("#steering-scores")
    assert not re.search(r"\brad", page.inner_text("body"))


def test_the_delay_of_an_alarm_at_the_first_frame_is_zero_and_says_why(page, out):
    assert next(row for row in read_rows(out[0]) if row["input"] == "stills")["alarm"] == "1"
    row = page.locator("#alarm-scores tr", has_text="out of distribution").first.inner_text()
    assert re.search(r"\t0 s\s+1 of 1 rose at an input's first frame, which skips the debounce", row)


def test_a_confident_mistake_lies_outside_its_interval(page):
    captions = page.locator(".gallery", has_text="Confident mistakes in steering").locator("b").all_inner_texts()
    assert captions
    assert min(float(text.split()[0]) for text in captions) >= 1.6


def test_a_picture_enlarges(page):
    (picture := page.locator(".gallery img").first).click()
    assert page.locator("dialog img").bounding_box()["width"] > 2 * picture.bounding_box()["width"]
    page.keyboard.press("Escape")
    assert not page.locator("dialog").is_visible()


def test_on_a_phone_the_plots_keep_their_size_and_the_page_its_width(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("document.querySelector('.timeline img').naturalWidth < 400")
    scales = page.evaluate("[...document.querySelectorAll('.plot, .timeline img')].map(i => i.width / i.naturalWidth)")
    assert min(scales) > 0.95
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_on_a_phone_each_score_stands_with_its_name_and_no_table_overflows(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(details => { details.open = true; })")
    cells = "[...document.querySelectorAll('th, td')]"
    assert page.evaluate(f"Math.max(...{cells}.map(cell => cell.getBoundingClientRect().right))") <= 390
    assert not page.evaluate(f"{cells}.some(cell => cell.scrollWidth > cell.clientWidth)")
    assert page.locator("#comparison tr", has_text="IoU of road").bounding_box()["height"] < 200
    heading = "cell => getComputedStyle(cell, '::before').content"
    assert page.locator("#segmentation-scores td").first.evaluate(heading).startswith('"mIoU')


def test_in_print_plots_keep_their_size_across_page_breaks_and_timelines_their_names(page):
    """Chromium breaks columns as it does pages, and only columns can be measured."""
    page.emulate_media(media="print")
    page.add_style_tag(content="body { columns: 277mm; column-fill: auto; width: 277mm; height: 190mm; }")
    boxes = page.evaluate("[...document.querySelectorAll('.plot')].map(plot => plot.getBoundingClientRect().toJSON())")
    assert max(box["x"] for box in boxes) > 2000
    assert min(min(box["width"], box["height"]) for box in boxes) > 290
    for name, timeline in zip(("drive", "stills"), page.locator(".timeline").all(), strict=True):
        assert timeline.inner_text().strip() == name
        assert timeline.evaluate("timeline => timeline.getClientRects().length") == 1


def test_a_printed_page_holds_every_section_and_column(page):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 900})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("[...document.querySelectorAll('table')].every(table => table.checkVisibility())")
    assert (
        page.evaluate("Math.max(...[...document.querySelectorAll('table')].map(t => t.getBoundingClientRect().right))")
        <= 700
    )


def test_junit_and_markdown_fail_what_the_gate_fails(out):
    suite = ElementTree.parse(out[0] / "junit.xml").find("testsuite")
    failed = [case.get("name") for case in suite if case.find("failure") is not None]
    assert "change segmentation.iou.road of all" in failed
    assert (int(suite.get("failures")), int(suite.get("tests"))) == (len(failed), len(suite))
    text = (out[0] / "summary.md").read_text()
    assert text.startswith("### The gate failed")
    assert text.count("**Worse**") == len(failed)
    assert not re.search(r"<i>|@team|a\|b", text)
