"""The report and the TensorBoard tab, in a real browser."""

import os
import re
import shutil
import time

import numpy as np
import pytest

import safelog
from safelog import SafelogWarning, results
from tests.support import run_python, run_tensorboard_server, wait_until

HTML_INJECTION = "</script><img src=x onerror=window.injected=1><a href='x'>&amp;</a>"
PLAYING_VIDEO_COUNT = (
    "[...document.querySelectorAll('video')].filter(v => v.currentTime > 0).length"
)
LAST_VALUES = "document.querySelector('.chart').data.filter(t => t.name).map(t => t.y.at(-1))"


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.errors = []
        page.request_urls = []
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: page.request_urls.append(request.url))
        yield page


@pytest.fixture
def sweep(tmp_path):
    for index, method in enumerate(["ppo", HTML_INJECTION]):
        for task in ("ant", HTML_INJECTION):
            for seed in range(2):
                config = {
                    "algo": method,
                    "env_id": task,
                    "seed": seed,
                    "lr": index,
                    "token": f"hunter{index}",
                }
                directory = tmp_path / "runs" / f"{index}-{len(task)}-{seed}"
                with safelog.Logger(directory, config=config) as logger:
                    values = np.arange(3) * (1 + seed + 10 * index)
                    logger.log_series({"return": values, HTML_INJECTION: -values}, [0, 50, 100])
                    video_steps = (index, 100 + index) if seed else ()
                    for step in video_steps:
                        logger.log_video("eval/grid", np.random.rand(20, 32, 32, 3), step)
    return tmp_path / "runs"


def get_table_rows(frame, section):
    rows = frame.locator(f"#{section} tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


def test_report_renders_tables_curves_and_videos_without_secrets(sweep, page, tmp_path):
    (sweep / "host").mkdir()
    (sweep / "host" / "variant.json").write_text('{"algo": "x", "api_key": "hunter2"}')
    (sweep / "host" / "progress.csv").write_text("Epoch,return\n0,1\n1,2,3,4\n")
    file = tmp_path / "report.html"
    with pytest.warns(SafelogWarning):
        assert results.report(sweep, file) == []
    html = file.read_text(encoding="utf-8")
    assert not re.search(r"hunter\d", html)
    assert str(tmp_path) not in html
    shutil.rmtree(sweep / "host")
    results.report(sweep, file)
    page.goto(file.as_uri())

    markdown = results.table(sweep, "return", format="markdown").splitlines()
    numbers = [[cell.strip(" *_") for cell in line.split("|")[-3:-1]] for line in markdown[2:4]]
    assert [row[1:] for row in get_table_rows(page, "scores")[1:]] == numbers
    assert get_table_rows(page, "scores")[0] == ["task", "ppo", HTML_INJECTION]
    iqm = results.aggregate(sweep, "return").iloc[0]
    assert get_table_rows(page, "aggregates")[1][1] == "{value:.3f} [{low:.3f}, {high:.3f}]".format(
        **iqm
    )
    assert get_table_rows(page, "settings")[1:] == [["lr", "0", "1"]]

    assert page.evaluate(LAST_VALUES) == [3, 23]
    page.locator(".chart").first.hover()
    page.locator(".hoverlayer").get_by_text("n = 2").first.wait_for()
    assert not page.locator("main a, main img").count()
    page.select_option("#key", HTML_INJECTION)
    assert page.evaluate(LAST_VALUES) == [-3, -23]
    assert not page.locator("[data-mark=best]").count()

    page.locator("#videos").scroll_into_view_if_needed()
    wait_until(lambda: page.evaluate(PLAYING_VIDEO_COUNT), 2)
    notes = page.locator("figure .note")
    assert [text.split()[1] for text in notes.all_text_contents()] == ["100", "101"]
    page.locator("#video-step").fill("0")
    assert [text.split()[1] for text in notes.all_text_contents()] == ["0", "1"]
    page.get_by_role("button", name="ppo").click()
    assert page.evaluate(LAST_VALUES) == [-23]
    assert notes.count() == 1

    page.set_viewport_size({"width": 380, "height": 700})
    page.emulate_media(color_scheme="dark")
    wait_until(lambda: page.evaluate("document.documentElement.scrollWidth"), 380)
    wait_until(lambda: page.evaluate("document.documentElement.className"), "dark")
    assert page.evaluate("window.injected") is None
    assert page.errors == []
    assert {url.partition(":")[0] for url in page.request_urls} <= {"file", "data"}


def test_report_respects_size_limit_and_lists_omissions(tmp_path):
    rng = np.random.default_rng(0)
    with safelog.Logger(tmp_path / "run") as logger:
        logger.log_series({f"k{n}": rng.random(1000) for n in range(150)}, range(1000))
        for step in range(6):
            logger.log_video("v", rng.random((4, 128, 128, 3)), step)
    file = tmp_path / "r.html"
    results.report(tmp_path / "run", file, "k0")
    megabytes = file.stat().st_size / 1e6
    omitted = results.report(tmp_path / "run", file, megabytes=megabytes)
    assert file.stat().st_size <= megabytes * 1e6
    pattern = r"Curves are thinned to 50 points. \d+ of 150 keys are left out: k.* \d of 6 videos"
    assert re.match(pattern, " ".join(omitted))
    html = file.read_text(encoding="utf-8")
    assert all(message in html for message in omitted)
    assert '[5,"data:video/mp4' in html


@pytest.mark.slow
def test_tab_refreshes_and_serves_only_videos_inside_runs(sweep, page, tmp_path):
    external_file = tmp_path / "private.mp4"
    safelog.video.write(external_file, np.zeros((2, 8, 8, 3)))
    videos = sweep / "0-3-1" / "videos"
    os.symlink(external_file, videos / "link-5.mp4")
    with run_tensorboard_server(sweep, load_fast="false") as server:
        page.clock.install(time=time.time())
        page.goto(f"{server.address}#safelog")
        page.frame_locator("tb-webapp iframe").locator("#scores td").first.wait_for()
        (tab,) = [frame for frame in page.frames if "safelog/page" in frame.url]
        assert tab.evaluate(LAST_VALUES) == [3, 23]
        tab.select_option("#video-task", "ant")
        tab.locator("#videos").scroll_into_view_if_needed()
        wait_until(lambda: tab.evaluate(PLAYING_VIDEO_COUNT), 2)
        assert tab.locator("#video-key option").all_text_contents() == ["eval/grid"]

        url = tab.evaluate("document.querySelector('video').src")
        file = videos / "eval+grid-100.mp4"
        assert page.request.get(url).body() == file.read_bytes()
        response = page.request.get(url, headers={"Range": "bytes=4-7"})
        assert response.status == 206
        assert response.body() == b"ftyp"
        assert page.request.get(re.sub("=.*", f"={external_file}", url)).status == 404
        file.unlink()
        os.symlink(external_file, file)
        assert page.request.get(url).status == 404

        with safelog.Logger(sweep / "new", config={"algo": "new", "env_id": "ant"}) as logger:
            logger.log({"return": 5, HTML_INJECTION: 6}, 100)

        def count_methods():
            page.clock.fast_forward(10_000)
            return tab.locator("#legend button").count()

        wait_until(count_methods, 3)
        tab.select_option("#key", HTML_INJECTION)
        wait_until(lambda: tab.evaluate(LAST_VALUES), [-3, -23])
        page.evaluate("document.body.classList.add('dark-mode')")
        wait_until(lambda: tab.evaluate("document.documentElement.className"), "dark")
        assert tab.evaluate("window.injected") is None


def test_tab_imports_lazily_and_reports_missing_extra():
    code = """
        import sys, types
        sys.modules.update(dict.fromkeys(["pandas", "plotly", "matplotlib", "scipy", "yaml", "av"]))
        from safelog.tensorboard_plugin import Plugin
        from werkzeug.test import Client
        plugin = Plugin(types.SimpleNamespace(logdir="."))
        routes = plugin.get_plugin_apps()
        assert plugin.is_active() and "safelog.results" not in sys.modules
        for route in ("/page", "/data"):
            print(Client(routes[route]).get().text)
    """
    assert run_python(code).stdout.count("[results]") == 2
