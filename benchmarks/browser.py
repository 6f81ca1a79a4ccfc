"""Running JavaScript in headless Chromium, beside a folder that is served on this machine alone."""

import json
import os
import queue
import signal
import subprocess
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

PAGE = """<!doctype html><meta charset="utf-8"><body><script type="module">
const send = reply => fetch("/", {method: "POST", body: JSON.stringify(reply)});
(async () => { SCRIPT })().then(value => send({value}), error => send({error: `${error}\\n${error.stack}`}));
</script>"""
# No name resolves, so the browser stays off the network.
FLAGS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"),
    *("--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)


def evaluate(script: str, folder: Path, seconds: float = 600) -> Any:
    """What the body of an async function returns, through JSON. Its URLs start at the folder."""
    replies: queue.Queue[dict[str, Any]] = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self) -> None:
            if self.path != "/":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(PAGE.replace("SCRIPT", script).encode())

        def do_POST(self) -> None:
            replies.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

        def log_message(self, *arguments: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
    with server, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # it does not start otherwise
        command = ["chromium", *FLAGS, *as_root, f"--user-data-dir={profile}", f"http://127.0.0.1:{server.server_port}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as browser:
            try:
                reply = replies.get(timeout=seconds)
            finally:
                os.killpg(browser.pid, signal.SIGKILL)
                server.shutdown()
    if "error" in reply:
        raise RuntimeError(reply["error"])
    return reply.get("value")
