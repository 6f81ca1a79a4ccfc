"""report.html in headless Chromium."""

import html
import json
import re
import subprocess

import pytest

from tests.support import tools
from tests.support.reports import Study, classifier

HOSTILE = [
    "<script>document.title = 'owned'</script>",
    '"><img src=x onerror="document.title = \'owned\'">',
    "</title></svg></style><b>{{ 7 * 7 }}</b> &amp; <!--",
    "\x1b[2J\u202e" + "long" * 60,
]
PROBE = """<script>
const column = index => [...document.querySelectorAll("tbody tr")].map(row => row.cells[index].textContent);
const click = title => [...document.querySelectorAll("thead button")].find(each => each.textContent == title).click();
const seen = {names: column(1), text: document.querySelector("main").textContent, title: document.title};
click("Harm");
seen.byHarm = column(1);
click("Harm");
seen.reversed = column(1);
seen.scripts = document.scripts.length;
seen.fetching = document.querySelectorAll("[src], link, [href]:not([href^='#'])").length;
seen.overflow = document.documentElement.scrollWidth - document.documentElement.clientWidth;
document.body.innerHTML = "<pre></pre>";
document.querySelector("pre").textContent = JSON.stringify(seen);
</script>"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("page"), classifier)
    graph = study.model.graph
    tensors = dict(zip(["map1", "map2", "map3", "logits"], (f"tensor {name}" for name in HOSTILE)))
    for node, name in zip(graph.node[::2], HOSTILE):
        node.name = name
    for node in graph.node:
        node.input[:], node.output[:] = ([tensors.get(x, x) for x in names] for names in (node.input, node.output))
    graph.output[0].name = tensors["logits"]
    study.save()
    study.configure(quantization={"skip": [HOSTILE[0]], "ranges": {tensors["map2"]: [0, 0.1]}})
    assert "\x1b" not in study.build().succeeded().out
    return study


@pytest.mark.parametrize("width", [500, 1400])
def test_names_are_text_the_table_sorts_and_the_page_fits(study, tmp_path, width):
    tools.require("chromium")
    page = tmp_path / "probed.html"
    page.write_bytes((study.output / "report.html").read_bytes() + PROBE.encode())
    # The sandbox is unavailable to root in a container. No name resolves, so the browser stays off the network.
    flags = ["--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND", f"--window-size={width},900"]
    command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    dump = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    seen, layers = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dump)[1])), study.report()["layers"]

    assert (seen["title"], seen["scripts"], seen["fetching"], seen["overflow"]) == ("Octavo report", 2, 0, 0)
    assert seen["names"][:4] == HOSTILE
    assert all(f"tensor {name}" in seen["text"] for name in HOSTILE)
    assert seen["byHarm"] == [layer["name"] for layer in sorted(layers, key=lambda layer: -layer["harm"])]
    assert seen["byHarm"][0] == seen["reversed"][-1] == HOSTILE[2]
