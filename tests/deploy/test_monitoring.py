import json
import re
import subprocess
from pathlib import Path

import yaml
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from fyke.runtime.observe.metrics import registry
from fyke.runtime.observe.stats import Stats
from tests.support import ROOT, program

MONITORING = ROOT / "deploy" / "monitoring"


def promtool(*args, stdin=None):
    done = subprocess.run([program("promtool"), *args], input=stdin, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def dashboard_queries():
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def metrics_in_use():
    """Return the name of every metric that the alerts and the dashboard use."""
    [group] = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    queries = dashboard_queries() + [rule["expr"] for rule in group["rules"]]
    return set(re.findall(r"\b(?:fyke|process)_\w+", " ".join(queries)))


def test_promtool_accepts_the_settings_and_the_alerts():
    promtool("check", "config", MONITORING / "prometheus.yml")


def test_alerts_fire_on_trouble_and_not_on_health():
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yml"))


def test_the_dashboard_s_queries_parse(tmp_path):
    queries = [query.replace("$__rate_interval", "1m") for query in dashboard_queries()]
    rules = [{"record": f"query_{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(yaml.dump({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")


def test_the_manual_lists_every_metric():
    manual = (ROOT / "docs" / "operations.md").read_text()
    families = text_string_to_metric_families(generate_latest(registry(Stats())).decode())
    names = {family.name for family in families if family.name.startswith("fyke_")}
    assert len(names) > 20
    assert {name for name in names if f"`{name}" not in manual} == set()
