from bnn_perception.inference.loop import FrameLoop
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
    with open_source(bag) as source:
        settings = {"samples": 32, "seed": 0, "live": False, "alarm_on": "novelty"}
        replay(
            [(source, source.camera())],
            lambda: OfflineEngine(FrameLoop(perception)),
            folder,
            settings=settings,
            render_report=render_report,
        )
    return folder / "report.html"


def test_it_works_in_a_browser(perception, tmp_path):
    with opened(report(perception, tmp_path, 20)) as page:
        assert "1.3 to 1.9 s" in page.inner_text(".verdict")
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
        assert page.locator("figure:visible img").count() == 4


def test_a_long_drive_has_a_bounded_number_of_pictures(perception, tmp_path):
    assert 40 <= report(perception, tmp_path, 330).read_text().count("<figure") <= 81
