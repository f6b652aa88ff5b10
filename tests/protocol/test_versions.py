"""A later release of ipev is played by a study with one more setting."""

import json
from typing import Annotated

import pytest

from ipev_protocol.errors import Untrusted
from ipev_protocol.releases.opening import open_heading, open_study
from ipev_protocol.study.definition import Selection, Study
from ipev_protocol.trust.signing import sign
from ipev_protocol.versions import Since, release_needed
from tests.protocol.builders import key_of, study


class LaterSelection(Selection):
    stability: Annotated[float, Since("9.10")] = 0


class LaterStudy(Study):
    thresholds: Annotated[tuple[float, ...], Since("9.2")] = ()
    selection: LaterSelection = LaterSelection()


def later(posted, **settings):
    made = LaterStudy.model_validate(json.loads(posted.payload()) | settings)
    return made.model_copy(update={"needs_ipev": release_needed(made)})


def test_a_setting_that_a_study_does_not_use_needs_no_upgrade():
    envelope = sign(later(study(seed=4), thresholds=[]), key_of("lead"))
    assert open_study(envelope, envelope.signer) == study(seed=4)
    assert json.loads(envelope.payload)["format"] == 1


@pytest.mark.parametrize(
    ("settings", "needed"),
    [
        ({"thresholds": [0.1]}, "9.2"),
        ({"thresholds": [0.1], "selection": {"stability": 1}}, "9.10"),
    ],
)
def test_a_study_that_uses_one_names_the_release_and_its_heading_still_reads(settings, needed):
    envelope = sign(later(study(), **settings), key_of("lead"))
    assert open_heading(envelope, envelope.signer).site_keys == study().site_keys
    with pytest.raises(Untrusted, match=f"trial version 1 needs ipev {needed} or later.*Upgrade"):
        open_study(envelope, envelope.signer)
