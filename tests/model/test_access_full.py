import os
from functools import partial

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import RULE_MARKER, run_state_machine_as_test

from tests.model import faults
from tests.model.machine import Provider

RUNS, SEED = int(os.getenv("MODEL_RUNS", "4")), int(os.getenv("MODEL_SEED", "1"))


def with_only(rules):
    """Gives the machine with fewer steps to choose from, so that it comes to a fault sooner."""

    def unmarked(step):
        return lambda self, *arguments, **options: step(self, *arguments, **options)

    marked = (name for name in dir(Provider) if hasattr(getattr(Provider, name), RULE_MARKER))
    others = {name: unmarked(getattr(Provider, name)) for name in marked if name not in rules}
    return type("Provider", (Provider,), others)


def explore(runs, kind=Provider, fault=None):
    machine = seed(SEED)(partial(kind, fault))
    options = settings(
        max_examples=runs,
        stateful_step_count=20,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=options)


def test_each_recipient_reaches_what_it_was_given_and_no_more():
    explore(RUNS)


@pytest.mark.parametrize(
    ("fault", "rules", "words"),
    [
        (
            faults.a_key_that_is_left_out_is_lifted,
            ["put", "put_nothing"],
            "opened what it did not name",
        ),
        (faults.an_ended_secret_comes_back, ["go_back_after_a_rotation"], "is let in"),
        (faults.deleted_rows_go_out_in_originals, ["delete_a_row"], "leaks"),
        (faults.a_renamed_column_is_no_longer_hidden, ["rename"], "leaks"),
    ],
)
def test_a_planted_fault_is_caught(fault, rules, words):
    with pytest.raises(AssertionError, match=words):
        explore(60, Provider if os.getenv("MODEL_RUNS") else with_only(rules), fault)
