"""The alert rules, as promtool reads and evaluates them."""

import re
import subprocess

import pytest
import yaml

from tests.support.manual import PROJECT
from tests.support.processes import eventually
from tests.support.push import PUSHING, Receiver

RULES = PROJECT / "deploy/alerts.yaml"
COPIES = 'kind="copies",table="s.d.t"'
HOOK = 'kind="webhook",recipient="acme",name="hook"'
# For each alert, the series that set it off, and those that do not.
CASES = {
    "SharingRequestsFailing": (
        {
            'sharing_requests_total{outcome="failed"}': "0+5x99",
            'sharing_requests_total{outcome="ok"}': "0+90x99",
        },
        {
            'sharing_requests_total{outcome="failed"}': "5+0x99",
            'sharing_requests_total{outcome="ok"}': "0+90x99",
        },
    ),
    "SharingDatabaseDown": ({"sharing_database_up": "0+0x99"}, {"sharing_database_up": "1+0x99"}),
    "SharingEditNotInForce": (
        {"sharing_config_broken_files": "1+0x99"},
        {"sharing_config_broken_files": "0+0x99"},
    ),
    "SharingPolicyRefused": (
        {'sharing_policy_refusals_total{table="s.d.t"}': "_x85 1+0x9"},
        {'sharing_policy_refusals_total{table="s.d.t"}': "1+0x99"},
    ),
    "SharingJobFailing": (
        {f'sharing_jobs{{{COPIES},state="failing"}}': "1+0x99"},
        {
            f'sharing_jobs{{{COPIES},state="failing"}}': "0+0x85 1+0x9",
            'sharing_jobs{kind="webhook",state="failing"}': "1+0x99",
        },
    ),
    "SharingJobBehind": (
        {f"sharing_job_lag_seconds{{{COPIES}}}": "0+60x99"},
        {f"sharing_job_lag_seconds{{{COPIES}}}": "20+0x99"},
    ),
    "SharingJobsNotRun": (
        {'sharing_jobs{state="waiting"}': "3+0x99", 'sharing_jobs{state="idle"}': "0+0x99"},
        {'sharing_jobs{state="waiting"}': "2+0x99", 'sharing_jobs{state="idle"}': "1+0x99"},
    ),
    "SharingPushFailing": (
        {f'sharing_push_state{{{HOOK},state="failing"}}': "1+0x99"},
        {
            f'sharing_push_state{{{HOOK},state="ok"}}': "1+0x60",
            f'sharing_push_state{{{HOOK},state="failing"}}': "_x60 1+0x39",
        },
    ),
    "SharingPushStopped": (
        {f'sharing_push_state{{{HOOK},state="off"}}': "_x80 1+0x19"},
        {f'sharing_push_state{{{HOOK},state="ok"}}': "1+0x99"},
    ),
    "SharingStreamBehind": (
        {'sharing_stream_lag_seconds{table="s.d.t"}': "300000+60x99"},
        {'sharing_stream_lag_seconds{table="s.d.t"}': "86400+60x99"},
    ),
    "SharingSecretsExpiring": (
        {"sharing_secrets_expiring": "1+0x99"},
        {"sharing_secrets_expiring": "0+0x99"},
    ),
}


def promtool(*arguments, text=None):
    command = [PROJECT / ".tools/promtool", *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def rules():
    return [
        rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]
    ]


def test_promtool_accepts_the_rules():
    promtool("check", "rules", RULES)


@pytest.mark.parametrize("alert", [rule["alert"] for rule in rules()])
def test_each_alert_fires_when_it_should_and_only_then(alert, tmp_path):
    def case(series, samples):
        firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": firing, "eval_time": "90m", "exp_samples": samples}],
        }

    bad, good = CASES[alert]
    tests = [case(bad, [{"labels": "{}", "value": 1}]), case(good, [])]
    (tmp_path / "test.yaml").write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "tests": tests})
    )
    promtool("test", "rules", tmp_path / "test.yaml")


def test_a_server_has_every_metric_that_the_rules_use(tenants):
    tenants.append()
    tenants.config["shares"][0]["schemas"][0]["tables"].append(
        tenants.table | {"name": "bad", "hideColumns": "nothing"}
    )
    server = tenants.serve(metricsPort=0, outbound=PUSHING["outbound"])
    server.with_token("r0").changes(startingVersion=0), server.with_token("r0").query("bad")
    used = {name for rule in rules() for name in re.findall(r"sharing_\w+", rule["expr"])}
    with Receiver() as receiver:
        server.admin.put("/recipients/hooked")
        server.admin.put("/recipients/hooked/webhooks/hook", url=receiver.url)
        eventually(lambda: used <= set(re.findall(r"^\w+", server.metrics(), re.MULTILINE)))
