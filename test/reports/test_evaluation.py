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


@pytest.fixture
def page(out):
    with opened(out[0] / "report.html") as page:
        yield page


def test_the_baseline_is_named_and_each_score_stands_once_in_words(page):
    assert re.fullmatch(r"Against the baseline, tiny \(\w{8}\)", page.inner_text("h3"))
    (row,) = page.locator("#comparison tr", has_text="IoU of road").all_inner_texts()
    assert re.fullmatch(r"IoU of road\t9\d\.\d%\t0%\t-9\d\.\d points\t.*\tWorse", row.strip())
    assert page.inner_text("body").count("IoU of road") == 1
    assert not re.search(r"segmentation\.|steering\.\w|ood\.", page.inner_text("body"))


def test_nothing_bad_is_green(page):
    assert "PASS" not in page.inner_text("#checks")
    green = "[...document.querySelectorAll('.good')].map(mark => mark.parentElement.innerText).join()"
    assert not re.search("IoU|RMSE is", page.evaluate(green))
    assert page.evaluate("getComputedStyle(document.querySelector('.verdict')).borderLeftColor") == "rgb(214, 44, 32)"


@pytest.mark.parametrize(
    ("table", "terms"),
    [("frames", "AUROC FPR95"), ("segmentation", "ECE mIoU nat"), ("pixel_errors", "AUSE"), ("alarm", "flagged alarm")],
)
def test_each_term_is_explained_beside_its_table(page, table, terms):
    assert {f"{term}:" for term in terms.split()} <= set(page.locator(f"#{table}-scores dt").all_inner_texts())


def test_steering_is_in_degrees_throughout(page, out):
    assert f"{math.degrees(values(out[1])['steering.rmse']):.3g}°" in page.inner_text("#steering-scores")
    assert not re.search(r"\brad", page.inner_text("body"))


def test_the_delay_is_zero_where_the_alarm_is_up_from_the_first_frame(page, out):
    assert next(row for row in read_rows(out[0]) if row["input"] == "stills")["alarm"] == "1"
    assert "\t0 s" in page.locator("#alarm-scores tr", has_text="out of distribution").first.inner_text()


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
