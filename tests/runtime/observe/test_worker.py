"""What a real worker shows: its page in a browser, its metrics and its log."""

import json
import re
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from fyke.local.ports import HOST, free_port
from tests.deploy.test_monitoring import metrics_in_use
from tests.service.driver import Service, transition
from tests.support import program

STREAM, RULE, STATE = (
    f"<script>window.ran='{name}'</script>" for name in ("stream", "rule", "state")
)
ACTION = "<img src=x onerror=window.ran=1>"
MODEL = "<script>"


@pytest.fixture
def running(kafka, tmp_path):
    """A worker that has scanned, learned and rejected something, and its HTTP address."""
    port = free_port()
    with Service(kafka, tmp_path) as service:
        model = {"algorithm": "q-learning", "actions": ["wait", ACTION]}
        service.configure({RULE: r"ERROR \d"}, {MODEL: model}, http={"port": port})
        service.start()
        chunks = [b"private ERR", b"OR 5, ERROR 6"]
        service.produce(service.chunks, [(STREAM.encode(), chunk) for chunk in chunks])
        moves = [transition(STATE, 1, 2.5, STATE)] * 4 + [b"nonsense"]
        service.produce(service.transitions, [(MODEL.encode(), move) for move in moves])
        service.settle()
        service.policy(MODEL, updates=4)
        yield service, f"http://{HOST}:{port}/"


def test_a_worker_shows_what_it_did(running):
    service, address = running
    check_metrics(service, address)
    check_page(service, address)
    entries = [json.loads(line) for line in service.workers[0].log.splitlines()]
    assert any(address.rstrip("/") in entry["message"] for entry in entries)


def check_metrics(service, address):
    def scrape():
        with urllib.request.urlopen(f"{address}metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
        lags = [value for (name, *_), value in values.items() if name == "fyke_lag_records"]
        return ("fyke_policy_age_seconds", MODEL) in values and lags == [0, 0, 0] and values

    values = service.until(scrape, "metrics of the model, with no lag")
    assert metrics_in_use() - {name for name, *_ in values} == set()
    assert values["fyke_matches_total", RULE] == 2
    assert values["fyke_records_total", service.chunks] == 2
    assert values["fyke_updates_total", MODEL] == 4
    assert values["fyke_reward_sum", MODEL] == 10
    assert values["fyke_open_streams", "0", service.chunks] == 1
    assert values["fyke_restore_seconds_count",] == 3
    assert values["fyke_ready",] == 1


def check_page(service, address):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(address)
        expect.set_options(timeout=60_000)

        def cells(title):
            heading = page.get_by_role("heading", name=title, exact=True)
            return page.locator("section", has=heading).locator("td")

        expect(page.get_by_role("status")).to_have_text("ready")
        expect(cells("Top rules")).to_have_text([RULE, "2"])
        expect(cells("Recent matches")).to_have_text([STREAM, RULE, "15", STREAM, RULE, "24"])
        expect(cells(MODEL)).to_have_text([STATE, ACTION, re.compile(r"\d"), "4"])
        expect(cells("Rejected").last).to_have_text("1")
        expect(page.locator("#models .ends")).to_contain_text("2.5")
        assert page.locator("main script, main img").count() == 0
        assert page.evaluate("window.ran") is None
        assert "private" not in page.content()
        assert errors == []
        assert all(url.startswith(address) for url in requests)

        service.workers[0].stop()
        expect(page.get_by_role("status")).to_have_text("not answering")
