from ipev_agent.steward.differences import differences
from tests.effort import function_calls


def cohort(name, digest, codes="1"):
    return [f"Outcome {name} (definition {digest}):", "  First only.", f"  Codes: {codes}."]


def test_a_change_is_shown_under_its_own_cohort_and_a_new_cohort_whole():
    before = ["Title: A", *cohort("a", 1), *cohort("gone", 2), *cohort("b", 3)]
    after = ["Title: A", *cohort("new", 4), *cohort("a", 1), *cohort("b", 5, codes="2")]
    assert list(differences(before, after)) == [
        *("now: Outcome new (definition 4):", "now: First only.", "now: Codes: 1."),
        *("was: Outcome gone (definition 2):", "was: First only.", "was: Codes: 1."),
        *("was: Outcome b (definition 3):", "now: Outcome b (definition 5):"),
        *("was: Codes: 1.", "now: Codes: 2."),
    ]


def test_ten_times_the_changed_cohorts_take_ten_times_the_effort():
    def effort(count):
        old, new = ([it for name in range(count) for it in cohort(name, d)] for d in "xy")
        return function_calls(lambda: list(differences(old, new)))

    assert effort(100) < 11 * effort(10)
