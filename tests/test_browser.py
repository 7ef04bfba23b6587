"""`make lab`, in a real browser. Needs the browser extra, and Chromium on the PATH."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from seesae_lab.paths import CHECKOUT, NOTEBOOKS

READY = shutil.which("chromium") and find_spec("playwright")
pytestmark = pytest.mark.skipif(not READY and "CI" not in os.environ, reason="needs a browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def tour(tmp_path, monkeypatch):
    """The page that `make lab` would open, with settings that keep it to itself."""
    home, before = tmp_path / "jupyter", (NOTEBOOKS / "00_tour.ipynb").read_bytes()
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(home))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = {"open_browser": False, "ip": "127.0.0.1", "port": port}
    lab = {"news_url": None, "extension_manager": "readonly", "open_browser": False}
    lab["check_for_updates_class"] = "jupyterlab.NeverCheckForUpdate"
    files = {
        "jupyter_server_config.json": {"ServerApp": server, "LabApp": lab},
        "jupyter_lab_config.json": {"LabApp": lab},
        "lab/user-settings/@jupyterlab/docmanager-extension/plugin.jupyterlab-settings": {
            "autosave": False
        },
    }
    for name, settings in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(json.dumps(settings))
    command = ["make", "lab", f"BIN={Path(sys.executable).parent}"]
    with subprocess.Popen(command, cwd=CHECKOUT, start_new_session=True) as make:
        try:
            while not (pages := list(home.rglob("jpserver-file-to-run-*.html"))):
                assert make.poll() is None
                time.sleep(0.2)
            time.sleep(1)
            yield pages[0].as_uri()
        finally:
            os.killpg(make.pid, signal.SIGTERM)
    assert (NOTEBOOKS / "00_tour.ipynb").read_bytes() == before


@pytest.mark.slow
def test_the_tour_runs_beside_the_library_and_its_controls_redraw(tour, tmp_path):
    from playwright import sync_api as playwright

    expect = playwright.expect
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1300, "height": 6000})
        page.set_default_timeout(120_000)
        page.goto(tour)
        page.get_by_text("| Idle").wait_for()
        assert "notebooks/00_tour.ipynb" in page.url
        for folder in ("lib", "figures"):
            listing = page.request.get(f"{page.url.split('/lab')[0]}/api/contents/{folder}")
            assert listing.json()["type"] == "directory"
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator("[data-command='runmenu:run-all']").click()
        expect(page.locator(".jp-RenderedImage img")).to_have_count(2, timeout=240_000)

        plane, language = (page.locator("img.widget-image").nth(i) for i in (0, 1))
        handles = page.locator(".noUi-handle")
        moves = [
            (plane, lambda: handles.first.press("ArrowLeft")),
            (plane, lambda: handles.nth(1).press("ArrowRight")),
            (language, lambda: page.locator(".widget-dropdown select").select_option("whitened")),
            (language, lambda: handles.last.press("ArrowRight")),
        ]
        for image, move in moves:
            source, pixels, start = image.get_attribute("src"), image.screenshot(), time.monotonic()
            move()
            page.wait_for_function(
                "([e, old]) => e.src != old", arg=[image.element_handle(), source]
            )
            print(f"redrawn in {time.monotonic() - start:.2f} s")
            assert image.screenshot() != pixels
        expect(page.locator("em", has_text="The middle class, and")).to_be_visible()
        for red in ("error", "stderr"):
            expect(page.locator(f"[data-mime-type$='jupyter.{red}']")).to_have_count(0)
        page.screenshot(path=tmp_path / "tour.png")
