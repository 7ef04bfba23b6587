"""The tour in JupyterLab, in a real browser. Needs the browser extra, and Chromium on the PATH."""

import secrets
import shutil
import socket
import subprocess
import sys
import time

import pytest

from seesae.support.paths import NOTEBOOKS

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def tour(tmp_path, monkeypatch):
    """The address of a copy of the tour, on a JupyterLab server of this test's own."""
    shutil.copy(NOTEBOOKS / "00_tour.ipynb", tmp_path)
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / ".jupyter"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, token = probe.getsockname()[1], secrets.token_hex()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"]
    options += [f"--IdentityProvider.token={token}", "--LabApp.news_url=None"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    options += ["--LabApp.extension_manager=readonly", "--ServerApp.port_retries=0"]
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path) as server:
        try:
            while server.poll() is None and not list(tmp_path.rglob("jpserver-*.json")):
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/lab/tree/00_tour.ipynb?token={token}"
        finally:
            server.terminate()


def test_moving_a_control_redraws_the_picture(tour, tmp_path):
    expect = playwright.expect
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1300, "height": 6000})
        page.set_default_timeout(120_000)
        page.goto(tour)
        page.get_by_text("| Idle").wait_for()
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator("[data-command='runmenu:run-all']").click()
        expect(page.locator(".jp-RenderedImage img")).to_have_count(2, timeout=240_000)

        image = page.locator("img.widget-image")
        moves = [
            lambda: page.locator(".widget-dropdown select").select_option("lollipops"),
            lambda: page.locator(".noUi-handle").first.press("ArrowRight"),
            lambda: page.locator(".noUi-handle").last.press("ArrowLeft"),
        ]
        for move in moves:
            source, pixels, start = image.get_attribute("src"), image.screenshot(), time.monotonic()
            move()
            page.wait_for_function(
                "([e, old]) => e.src != old", arg=[image.element_handle(), source]
            )
            print(f"redrawn in {time.monotonic() - start:.2f} s")
            assert image.screenshot() != pixels
        expect(page.locator("[data-mime-type='application/vnd.jupyter.error']")).to_have_count(0)
        page.screenshot(path=tmp_path / "tour.png")
