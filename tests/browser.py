"""Headless Chromium, driven by the DevTools protocol over a pipe. It opens only local files."""

import base64
import contextlib
import itertools
import json
import os
import select
import shutil
import signal
import subprocess

from support import wait_until

_FLAGS = (
    "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync "
    "--disable-background-networking --disable-component-update --disable-dev-shm-usage"
)
_KEY_CODES = {"Enter": 13, "Tab": 9}
_PATIENCE = 120


def find_browser():
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


class Browser:
    def __init__(self, program, profile):
        # Chromium reads its commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", program]
        command += [*_FLAGS.split(), f"--user-data-dir={profile}", "--no-proxy-server"]
        command += ["--host-resolver-rules=MAP * ~NOTFOUND"]
        command += ["--no-sandbox"] if os.geteuid() == 0 else []
        self._process = subprocess.Popen(
            [*command, "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._numbers, self._unread, self._session = itertools.count(1), b"", {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def call(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != number:
            self.events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE)[0], "Chromium is silent"
            chunk = self._process.stdout.read(2**20)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def open(self, path, fragment="", scheme="light", width=1200, height=800):
        self.call("Page.navigate", url="about:blank")
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri() + fragment)
        self.wait("location.protocol === 'file:' && document.readyState === 'complete'")

    def ask(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def wait(self, expression):
        wait_until(lambda: self.ask(f"Boolean({expression})"))

    def texts(self, selector):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.ask(f"[...{found}].map((element) => element.textContent.trim())")

    def press(self, *keys):
        for key in keys:
            event = {"key": key, "windowsVirtualKeyCode": _KEY_CODES.get(key, 0)}
            text = {"Enter": "\r", "Tab": ""}.get(key, key)
            self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def click(self, selector):
        """Click with the mouse, which only works on an element that a reader could reach."""
        x, y = self.ask(f"""(() => {{
            const element = document.querySelector({json.dumps(selector)});
            element.scrollIntoView({{ block: "nearest" }});
            const box = element.getClientRects()[0];
            return [box.x + box.width / 2, box.y + box.height / 2];
        }})()""")
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def choose(self, name, value):
        self.ask(f"""(() => {{
            const select = document.querySelector("select[name={name}]");
            select.value = {json.dumps(value)};
            select.dispatchEvent(new Event("input", {{ bubbles: true }}));
        }})()""")

    def back(self):
        self.ask("new Promise((done) => { onpopstate = () => done(); history.back(); })")

    def tab_to(self, selector):
        for _ in range(200):
            self.press("Tab")
            if self.ask(f"document.activeElement.matches({json.dumps(selector)})"):
                return
        raise AssertionError(f"the Tab key never reaches {selector}")

    def seen(self, method):
        self.ask("0")  # Events come in with answers.
        return [event["params"] for event in self.events if event.get("method") == method]

    def complaints(self):
        return self.seen("Runtime.exceptionThrown") + self.seen("Log.entryAdded")

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
