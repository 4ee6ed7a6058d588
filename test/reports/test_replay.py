import numpy as np
import pytest
from playwright.sync_api import expect

from bnn_perception import Perception
from bnn_perception.datasets.description import Contents, Input
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.replay import run
from bnn_perception.replay.engine import OfflineEngine
from bnn_perception.reports.page import render_report
from bnn_perception.runtime.loop import FrameLoop
from support.bags import PERIOD, raw, write_bag
from support.browser import opened
from support.scenes import road, strange

HOSTILE = "/<script>document.title='run'</script><img src=x>"
SHOWN = "[...document.querySelectorAll('figure')].findIndex(figure => !figure.hidden)"
MEAN_COLOUR = """async picture => {
    await picture.decode();
    const context = new OffscreenCanvas(128, 96).getContext("2d");
    context.drawImage(picture, 0, 0, 128, 96);
    const data = context.getImageData(0, 0, 128, 96).data;
    return [0, 1, 2].map(channel => data.reduce((sum, value, at) => sum + (at % 4 === channel) * value, 0) / 128 / 96);
}"""


def pictures(count):
    return [road(index) if index < count // 2 else strange(index) for index in range(count)]


def report(perception, folder, count, inputs=1):
    messages = [(HOSTILE, raw(rgb, index * PERIOD)) for index, rgb in enumerate(pictures(count))]
    parameters = LoopParameters(alarm_on="novelty")
    with (drive := Input.of(write_bag(folder / "bag", messages), Contents())).open() as source:
        run.replay(
            [(drive, source)] * inputs,
            lambda: OfflineEngine(FrameLoop(perception, parameters)),
            folder,
            parameters=parameters,
            settings={"live": False},
            render_report=render_report,
        )
    return folder / "report.html"


@pytest.fixture(scope="module")
def short(tiny, tmp_path_factory):
    return report(Perception.load(tiny, device="cpu", samples=8), tmp_path_factory.mktemp("short"), 20)


def shows(player, time):
    expect(player.locator("figure:visible b").first).to_have_text(time)


def test_it_works_in_a_browser(short):
    with opened(short) as page:
        assert "1.3 to 1.9 s by novelty" in page.inner_text(".verdict")
        assert page.inner_text(".events tbody").strip() == "1.3 to 1.9 s\tALARM\tRaised by novelty."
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
        shows(page, "0.5 s")
        assert page.locator(".player .pictures img:visible").count() == 6
        assert page.locator("img[alt=error_probability]").is_visible()
        assert page.locator("img[alt=objects]").is_visible()

        assert page.locator("figure").count() == 20
        for index in (12, 9, 10):
            page.get_by_label("Frame to show").fill(str(index))
            shows(page, f"{index / 10} s")
            colour = page.locator("img[alt=camera]").evaluate(MEAN_COLOUR)
            np.testing.assert_allclose(colour, pictures(20)[index].mean(axis=(0, 1)), atol=4)


def test_it_plays_and_steps_and_its_address_keeps_the_moment(short):
    with opened(short) as page:
        page.get_by_label("Seconds").fill("0.2")
        page.keyboard.press("Enter")
        shows(page, "0.2 s")
        page.get_by_label("Next frame").click()
        shows(page, "0.3 s")
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("ArrowLeft")
        shows(page, "0.1 s")
        assert page.url.endswith("#t=0.1")
        page.reload()
        shows(page, "0.1 s")

        page.set_viewport_size({"width": 390, "height": 3000})
        play = page.locator(".controls button").first
        place = play.bounding_box()
        play.click()
        page.wait_for_function(f"{SHOWN} === 19")
        assert play.bounding_box() == place
        expect(play).to_have_text("Play")
        page.goto("about:blank")
        page.go_back()
        shows(page, "1.9 s")
        expect(page.get_by_label("Frame to show")).to_have_value("19")
        assert {"flagged:", "alarm:", "nat:"} <= set(page.locator("dt").all_inner_texts())


def test_long_drives_have_a_bounded_number_of_pictures_and_all_of_those_round_an_alarm(
    perception, tmp_path, monkeypatch
):
    monkeypatch.setattr(run, "EVENLY_SPACED", 50)
    with opened(report(perception, tmp_path, 100, inputs=2)) as page:
        first, second = page.locator("section").all()
        times = second.locator("figure").evaluate_all("all => all.map(figure => Math.round(10 * figure.dataset.time))")
        assert set(range(43, 64)) | set(range(0, 100, 4)) <= set(times)
        assert len(times) <= 70
        second.locator(".verdict a").click()
        expect(second.locator("figure:visible")).to_contain_text("5.3 s · the alarm rises")
        assert page.url.endswith("#input=2&t=5.3")
        assert "the strangest frame" in first.locator("figure:visible").inner_text()
        second.get_by_label("Frame to show").fill("0")
        timeline = second.locator(".timeline")
        timeline.click(position={"x": timeline.bounding_box()["width"] * (0.075 + 0.915 * 53 / 99), "y": 40})
        expect(second.locator("figure:visible")).to_contain_text("the alarm rises")
