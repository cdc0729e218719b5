import os
from functools import partial

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.model import faults
from tests.model.choices import FILED, STORED
from tests.model.machine import Provider

RUNS, SEED = int(os.getenv("MODEL_RUNS", "2")), int(os.getenv("MODEL_SEED", "1"))


def explore(runs, fault=None):
    machine = seed(SEED)(partial(Provider, fault))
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


def replay(steps, fault):
    machine = Provider(fault)
    try:
        for name, *arguments in [("begin",), *steps]:
            getattr(machine, name)(*arguments)
            machine.each_reaches_what_it_was_given_and_no_more()
    finally:
        machine.teardown()


@pytest.mark.parametrize(
    ("fault", "steps", "words"),
    [
        (
            faults.a_key_that_is_left_out_is_lifted,
            [("put_nothing", (STORED, "eu", "a"))],
            "opened what it did not name",
        ),
        (
            faults.an_ended_secret_comes_back,
            [("go_back_after_a_rotation", "ann", False)],
            "is let in",
        ),
        (faults.deleted_rows_go_out_in_originals, [("delete_a_row", "b")], "leaks"),
        (faults.a_renamed_column_is_no_longer_hidden, [("rename", "a", "replace_ssn")], "leaks"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_caught(fault, steps, words):
    """With MODEL_RUNS, the machine must find the steps by itself."""
    with pytest.raises(AssertionError, match=words):
        explore(60, fault) if os.getenv("MODEL_RUNS") else replay(steps, fault)


def test_a_share_that_comes_back_unchanged_keeps_its_grants_across_restores():
    deleted, back = ("delete_in_the_config", (FILED,), True), ("roll_the_config_back", True)
    replay([deleted, ("save",), ("restore", 0, False), back, ("restore", 1, True)], None)
