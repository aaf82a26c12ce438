"""Thread pools."""

import time

import pytest

from zfit_relkde.utils.diagnostics import raise_accuracy_error, skip_accuracy_checks
from zfit_relkde.utils.threads import consume_in_background, run_in_threads


def test_keyboard_interrupt_cancels_queued_tasks():
    completed = []

    def raise_interrupt():
        raise KeyboardInterrupt

    def record_completion():
        time.sleep(0.01)
        completed.append(True)

    with pytest.raises(KeyboardInterrupt):
        run_in_threads([raise_interrupt, *[record_completion] * 5000])
    assert len(completed) < 1000


def test_worker_threads_see_the_suppression_of_diagnostics(monkeypatch):
    monkeypatch.setattr("zfit_relkde.utils.threads.get_core_count", lambda: 2)
    with skip_accuracy_checks():
        assert run_in_threads([lambda: raise_accuracy_error("inaccurate")] * 2) == [None, None]
        consume_in_background(["inaccurate"], raise_accuracy_error)
    with pytest.raises(ValueError, match="inaccurate"):
        consume_in_background(["inaccurate"], raise_accuracy_error)
