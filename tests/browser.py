"""A real browser, and the real `polsweep ui` for it to visit."""

import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest


@contextmanager
def chromium():
    """Give a browser. No name resolves in it, so its own services reach nothing either."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        rule = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rule])


def new_page(browser):
    # MLflow does not draw rows that are out of view, and takes its time on a busy machine.
    page = browser.new_page(viewport={"width": 1900, "height": 2400})
    page.set_default_timeout(60_000)
    return page


@contextmanager
def mlflow_ui(campaign):
    """Give the address that `polsweep ui` prints, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("polsweep"), "ui", campaign, "--port", str(port)]
    log = campaign.parent / "ui.log"
    with log.open("w") as file:
        server = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT)
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0 and "Uvicorn" in log.read_text():
                    break
            assert server.poll() is None, log.read_text()
            time.sleep(0.2)
        assert urlopen(f"http://127.0.0.1:{port}/health", timeout=120).status == 200
        sockets = [each for process in [server, *server.children(True)] for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        yield re.search(r"http://\S+", log.read_text())[0]
    finally:
        if server.poll() is None:
            for process in [*server.children(True), server]:
                process.kill()
        server.wait()


def table_rows(page, name):
    """Return the text of a report's table, with its header."""
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.eval_on_selector_all(f"#table-{name} tr", cells)


def listed_runs(page):
    """Return the rows of MLflow's table of runs, as the text of each cell by the run's name."""
    page.locator(".ag-row a").first.wait_for()
    script = """all => all.map(cell => [cell.closest('.ag-row').getAttribute('row-index'),
        cell.getAttribute('col-id'), (cell.querySelector('a') ?? cell).textContent])"""
    rows = {}
    for row, column, text in page.eval_on_selector_all(".ag-cell", script):
        rows.setdefault(int(row), {})[column] = text
    return {cells.get("attributes.`Run Name`"): cells for _, cells in sorted(rows.items())}
