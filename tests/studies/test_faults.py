"""Real processes on loopback meet real faults, and end with the undisturbed run's metrics."""

import random
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import ipev
from ipev.formats.study_file import read_study
from ipev.lead import Lead
from ipev_agent.cdm.source import CdmSource
from ipev_agent.steward import actions
from ipev_agent.store.site import open_site
from ipev_coordinator.operator.server import free_port
from ipev_coordinator.operator.setup import init_coordinator, invite_lead
from ipev_coordinator.results import write_results
from ipev_protocol.errors import Code, IpevError
from ipev_protocol.planning.plan import plan_network
from ipev_protocol.trust.joining import Invitation
from tests.agent.tiny_cdm import write_cdm
from tests.studies.tiny_study import EVERY_KIND_OF_STEP, tiny_network

pytestmark = pytest.mark.slow

STUDY = EVERY_KIND_OF_STEP + "sites: [a, b]\n"
PATIENCE_SECONDS = 240


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(IpevError):
            if condition():
                return
        time.sleep(0.1)
    pytest.fail("The network did not get there.")


class Network:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.study, self.cdms = tiny_network(folder, STUDY)
        self.port = free_port()
        init_coordinator(folder / "coordinator", f"http://127.0.0.1:{self.port}")
        self.coordinator = self.serve()
        code = invite_lead(folder / "coordinator", "lead")
        wait_until(lambda: Lead.create(folder / "lead", code))
        self.lead = Lead(folder / "lead")
        for name, cdm in self.cdms.items():
            invitation = Invitation.from_code(self.lead.invite(name))
            source = CdmSource(location=str(cdm), threads=1)
            mark = actions.join(folder / f"agent-{name}", invitation, source, policy={})
            self.lead.confirm(name, mark)
        self.lead.post(read_study(self.study))
        for name in self.cdms:
            assert self.start("agent", "approve", "trial", "--version", "1", of=name).wait() == 0

    def start(self, *command, of=None, fault=None, **options):
        module = ["tests.studies.faulty", fault] if fault else ["ipev"]
        folder = self.folder / (f"agent-{of}" if of else "coordinator")
        process = subprocess.Popen(
            [sys.executable, "-m", *module, *command, "--folder", folder],
            cwd=Path(__file__).parents[2],
            **options,
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def serve(self, fault=None):
        return self.start("coordinator", "serve", fault=fault)

    def agent(self, name, fault=None, **options):
        return self.start("agent", "run", "--poll", "0.1", of=name, fault=fault, **options)

    def steps(self):
        return [
            step for each in plan_network(*self.lead.progress("trial")).values() for step in each
        ]

    def finish(self):
        wait_until(lambda: not any(step.state == "ready" for step in self.steps()))

    def log(self, name):
        return (self.folder / f"agent-{name}" / "agent.log").read_text()

    def assert_ends_as(self, undisturbed):
        self.finish()
        documents = self.lead.documents("trial")
        write_results(documents, self.folder / "results")
        assert (self.folder / "results" / "metrics.csv").read_text() == undisturbed
        stored = Counter(each.digest for each in documents if each.type == "release")
        assert stored == Counter(step.receipt.digest for step in self.steps())
        recorded = Counter()
        for name in self.cdms:
            with open_site(self.folder / f"agent-{name}") as site:
                site.ledger.verify(site.public_key)
                recorded.update(
                    each.envelope.digest for each in site.ledger.entries() if each.study
                )
            trained = Counter(re.findall(r"(develop .*): done", self.log(name)))
            assert list(trained.values()) == [1, 1, 1]
        assert recorded == stored


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    results = ipev.run(*tiny_network(folder, STUDY), folder / "results")
    assert set(results.metrics["status"]) == {"ok"}
    return (folder / "results" / "metrics.csv").read_text()


@pytest.fixture
def network(tmp_path):
    with ExitStack() as stack:
        yield Network(tmp_path, stack)


def assert_killed(process):
    assert process.wait(PATIENCE_SECONDS) == -signal.SIGKILL


def test_an_agent_is_killed_in_every_step(network, undisturbed):
    network.agent("b")
    early = ("extraction", "ledger", "step:propose", "sent")
    for fault in (*early, "step:develop", "step:validate", "step:compare"):
        assert_killed(network.agent("a", fault))
    network.agent("a")
    network.assert_ends_as(undisturbed)


def test_the_coordinator_is_killed_during_an_upload(network, undisturbed):
    network.coordinator.kill()
    network.coordinator.wait()
    dying = network.serve("upload")
    assert_killed(network.agent("a", "step:describe"))
    network.agent("a")
    network.agent("b")
    assert_killed(dying)
    # The fits go on while nobody listens.
    wait_until(lambda: "develop event lasso all cv3_test: done" in network.log("a"))
    network.serve()
    network.assert_ends_as(undisturbed)


class FaultyProxy(BaseHTTPRequestHandler):
    """Answers 502 for a while, then drops, delays, repeats or replays what passes through."""

    def do_GET(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route = (self.command, self.path.split("?")[0])
        faults = ["drop", "delay", "repeat", "replay", "none", "none"]
        fault = "502" if server.seen.total() < 6 else server.random.choice(faults)
        server.seen[fault] += 1
        if fault == "502":
            return self.answer(502, b"Bad gateway")
        answer = self.forward(body)
        if fault == "drop":
            return None
        if fault == "delay":
            time.sleep(0.3)
        elif fault == "repeat":
            answer = self.forward(body)
        earlier, server.last[route] = server.last.get(route, answer), answer
        return self.answer(*(earlier if fault == "replay" else answer))

    do_POST = do_GET

    def forward(self, body):
        connection = HTTPConnection("127.0.0.1", self.server.behind, timeout=30)
        try:
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, HTTPException):
            return 502, b"Bad gateway"
        finally:
            connection.close()

    def answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def test_responses_are_dropped_delayed_and_duplicated_after_a_spell_of_502(network, undisturbed):
    proxies = []
    for seed, name in enumerate(network.cdms):
        proxy = network.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), FaultyProxy))
        proxy.behind, proxy.random = network.port, random.Random(seed)
        proxy.seen, proxy.last = Counter(), {}
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        network.stack.callback(proxy.shutdown)
        proxies.append(proxy)
        settings = network.folder / f"agent-{name}" / "agent.yaml"
        settings.write_text(
            settings.read_text().replace(f":{network.port}", f":{proxy.server_port}")
        )
        network.agent(name)
    network.assert_ends_as(undisturbed)
    assert {*proxies[0].seen, *proxies[1].seen} >= {"502", "drop", "delay", "repeat", "replay"}


def test_a_full_disk_a_second_agent_skewed_clocks_and_a_refresh(network, undisturbed):
    first = network.agent("a", "clock:+4", stderr=subprocess.PIPE, text=True)
    wait_until(lambda: any(step.kind == "propose" and step.receipt for step in network.steps()))

    second = network.agent("a", stderr=subprocess.PIPE, text=True)
    assert "Another agent is running" in second.communicate(timeout=PATIENCE_SECONDS)[1]
    assert second.returncode == 1

    write_cdm(network.cdms["a"], seed=9, people=500)
    wait_until(lambda: "develop event lasso all cv3_test: done" in network.log("a"))
    wait_until(lambda: sum(step.state == "done" for step in network.steps()) == 4)
    # With this limit no file can be written, as on a full disk, until it is lifted.
    limits = resource.prlimit(first.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    network.agent("b", "clock:-4")
    assert any("Paused until this is mended" in line for line in first.stderr)
    resource.prlimit(first.pid, resource.RLIMIT_FSIZE, limits)
    network.assert_ends_as(undisturbed)


def test_a_step_that_always_kills_the_agent_is_reported_and_the_rest_finish(network):
    for _ in range(3):
        assert_killed(network.agent("a", "step:describe"))
    network.agent("a", "step:describe")
    network.agent("b")
    network.finish()
    assert {step.code for step in network.steps() if step.site == "a"} == {Code.AGENT_CRASHED}
    own = [step for step in network.steps() if step.site == "b" and step.kind == "develop"]
    assert [step.state for step in own] == ["done"] * 3
