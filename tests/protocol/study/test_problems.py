from ipev_protocol.study.problems import Pattern, Problem
from tests.effort import function_calls
from tests.protocol.builders import cohort, study


def test_patterns_are_matched_once_and_a_changed_copy_has_its_own_problems():
    outcomes = {f"event-{number}": cohort(200 + number) for number in range(100)}
    posted = study(outcomes=outcomes, leave_out=[{"outcome": "event-0"}])
    assert len(posted.problems) == 99
    assert function_calls(lambda: posted.problems) < 99
    changed = posted.model_copy(update={"only": (Pattern(outcome=("event-7",)),)})
    assert changed.problems == [Problem("target", "event-7", "days-1-365")]
