from bnn_perception.inference.loop import FrameLoop
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.replay.engine import OfflineEngine
from bnn_perception.replay.run import replay
from bnn_perception.reports.replay import render_report
from bnn_perception.sources import open_source
from support.bags import PERIOD, raw, write_bag
from support.browser import opened
from support.scenes import road, strange

HOSTILE = "/<script>document.title='run'</script><img src=x>"


def report(perception, folder, count):
    pictures = [road(index) if index < count // 2 else strange(index) for index in range(count)]
    bag = write_bag(folder / "bag", [(HOSTILE, raw(rgb, index * PERIOD)) for index, rgb in enumerate(pictures)])
    parameters = LoopParameters(alarm_on="novelty")
    with open_source(bag) as source:
        replay(
            [(source, source.camera())],
            lambda: OfflineEngine(FrameLoop(perception, parameters)),
            folder,
            parameters=parameters,
            settings={"live": False},
            render_report=render_report,
        )
    return folder / "report.html"


def test_it_works_in_a_browser(perception, tmp_path):
    with opened(report(perception, tmp_path, 20)) as page:
        assert "1.3 to 1.9 s by novelty" in page.inner_text(".verdict")
        assert HOSTILE in page.inner_text("section h2")
        assert page.title() == "bnn_perception replay"
        assert "the strangest frame" in page.inner_text("figure:visible")
        assert "expected error" in page.inner_text("figure:visible")
        familiar, strange = (
            sum(map(int, row.split()[1:])) for row in page.locator("[data-harm] tbody tr").all_inner_texts()
        )
        assert (familiar, strange) == (10, 10)
        timeline = page.locator(".timeline")
        timeline.click(position={"x": timeline.bounding_box()["width"] * (0.075 + 0.915 * 5 / 19), "y": 40})
        assert page.inner_text("figure:visible b") == "0.5 s"
        page.locator("input").fill("12")
        assert page.inner_text("figure:visible b") == "1.2 s"
        assert page.locator("figure:visible img").count() == 5
        assert page.locator("figure:visible img[alt=error_probability]").is_visible()


def test_a_long_drive_has_a_bounded_number_of_pictures_and_among_them_the_alarms_first(perception, tmp_path):
    with opened(report(perception, tmp_path, 332)) as page:
        assert 40 <= page.locator("figure").count() <= 82
        page.click(".verdict button")
        assert page.inner_text("figure:visible figcaption").startswith("16.9 s · the alarm rises")
        page.locator("input").fill("0")
        timeline = page.locator(".timeline")
        timeline.click(position={"x": timeline.bounding_box()["width"] * (0.075 + 0.915 * 169 / 331), "y": 40})
        assert "the alarm rises" in page.inner_text("figure:visible")


def test_it_plays_and_keeps_its_slider_in_step_after_back(perception, tmp_path):
    shown = "[...document.querySelectorAll('figure')].findIndex(figure => !figure.hidden)"
    with opened(report(perception, tmp_path, 20)) as page:
        page.locator("input").fill("2")
        page.click(".controls button")
        page.wait_for_function(f"{shown} >= 4")
        page.click("text=Pause")
        page.goto("about:blank")
        page.go_back()
        page.wait_for_timeout(200)
        assert int(page.input_value("input")) == page.evaluate(shown)
        assert {"flagged:", "alarm:", "nat:"} <= set(page.locator("dt").all_inner_texts())
