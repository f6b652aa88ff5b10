import json

from tests.agent.tiny_cdm import ANALYSES, write_cdm
from tests.protocol.builders import write_study

PLAIN = (
    "name: trial\nseed: 3\ntarget: target.json\noutcomes: {event: event.json}\n"
    f"features: {{analyses: {json.dumps(ANALYSES)}}}\n"
)
EVERY_KIND_OF_STEP = PLAIN + "feature_sets: [all, union]\ncontext: true\n"


def tiny_network(folder, text=PLAIN, names="ab"):
    sites = {name: write_cdm(folder / name, seed) for seed, name in enumerate(names)}
    return write_study(folder, text), sites
