"""The page in which one draws digits, in a browser with no window."""

import json
import os
import queue
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support import EXAMPLES
from tests.support.packages import output_of

pytest.importorskip("ziglang")
CHROMIUM = shutil.which("chromium")
FLAGS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update"),
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),  # it reaches this test alone
)


class Handler(SimpleHTTPRequestHandler):
    def do_POST(self):
        self.server.posted.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))


def visit(page, profile):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=page)) as server:
        server.posted = queue.Queue()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        as_root = ["--no-sandbox"] * (os.geteuid() == 0)  # which Chromium then requires
        command = [CHROMIUM, *FLAGS, *as_root, f"--user-data-dir={profile}", f"http://127.0.0.1:{server.server_port}/"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
            try:
                return server.posted.get(timeout=120)
            finally:
                browser.terminate()
                server.shutdown()


@pytest.mark.slow
@pytest.mark.cpu
@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_the_page_reads_a_digit_and_learns_a_correction(tmp_path):
    examples = shutil.copytree(EXAMPLES, tmp_path / "examples")
    output_of(sys.executable, examples / "draw_digits.py", "--epochs", 2)
    page = examples / "draw"
    shutil.copy(Path(__file__).with_name("visitor.js"), page)
    (page / "index.html").write_text((page / "index.html").read_text().replace("page.js", "visitor.js"))
    seen = visit(page, tmp_path / "profile")
    depths = seen.pop("curve", None)
    assert seen == {"seven": "7", "corrected": "4", "ring": "0", "forgotten": "7"}
    assert len(depths) == 40
    assert depths[0] < 80 < 160 < min(depths[-5:])  # from the chart's top to its bottom
