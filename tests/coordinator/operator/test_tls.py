"""Certificates and proxies. No name is ever looked up: the test's own proxy answers for it."""

import select
import socket
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from typer.testing import CliRunner

from ipev.cli import app
from ipev.lead import Lead
from ipev_client.client import Unreachable
from ipev_coordinator.app import create_app
from ipev_coordinator.operator.certificates import create_authority, issue_server_certificate
from ipev_coordinator.operator.health import check_health
from ipev_coordinator.operator.server import free_port, serving
from ipev_coordinator.operator.setup import init_coordinator, invite_lead
from ipev_protocol.errors import IpevError
from ipev_protocol.trust.joining import LeadInvitation
from tests.coordinator.browser import hidden_fields, new_browser
from tests.coordinator.builders import draft, finish, join

ADDRESS = "https://coordinator.test"


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in ("https_proxy", "http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def certificate_from_new_authority(folder, address=ADDRESS):
    create_authority(folder, address)
    return issue_server_certificate(folder, address)


@contextmanager
def proxy(port, certificate=None, upstream_ca=None):
    """Sends every CONNECT to one local port. With a certificate, it ends TLS itself."""

    class Tunnel(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), ExitStack() as stack:
                near = self.request
                server.asked.append(near.recv(4096).split()[1].decode())
                near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                far = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                if certificate:
                    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                    context.load_cert_chain(certificate)
                    near = stack.enter_context(context.wrap_socket(near, server_side=True))
                if upstream_ca:
                    context = ssl.create_default_context(cadata=upstream_ca)
                    far = context.wrap_socket(far, server_hostname="coordinator.test")
                    stack.enter_context(far)
                    far.setblocking(False)  # Session tickets look like data, but hold none.
                while ready := select.select([near, far], [], [], 30)[0]:
                    with suppress(ssl.SSLWantReadError):
                        if not (data := ready[0].recv(2**16)):
                            return
                        (far if ready[0] is near else near).sendall(data)

    with (
        ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.asked, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        patch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{server.server_address[1]}")
        yield server.asked
        server.shutdown()


def run_a_study(lead):
    sites = [join(lead, name) for name in "ab"]
    lead.post(draft())
    finish(lead, sites)
    assert len(lead.documents("demo")) == 11


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_an_invitation_pins_the_private_authority(monkeypatch, tmp_path, host):
    folder, port = tmp_path / "c", free_port()
    init_coordinator(folder, f"https://{host}:{port}")
    with serving(folder), proxy(port) as asked:
        code = invite_lead(folder, "cardio")
        stranger = create_authority(tmp_path / "stranger", f"https://{host}")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(folder / "ca.pem"))
        wrong = LeadInvitation.from_code(code).model_copy(update={"ca": stranger})
        with pytest.raises(IpevError, match="is not trusted"):
            Lead.create(tmp_path / "lead", wrong.code())
        with socket.create_connection(("127.0.0.1", port)):  # A caller that says nothing.
            check_health(folder)
        run_a_study(Lead.create(tmp_path / "lead", code))
        assert asked == []
    with pytest.raises(IpevError, match="No healthy coordinator"):
        check_health(folder)


def test_a_proxy_is_used_and_one_that_inspects_needs_its_authority(tmp_path):
    folder, port = tmp_path / "c", free_port()
    ca = init_coordinator(folder, ADDRESS).ca
    inspector = certificate_from_new_authority(tmp_path / "hospital")
    with serving(folder, "127.0.0.1", port):
        with proxy(port) as asked:
            Lead.create(tmp_path / "cardio", invite_lead(folder, "cardio"))
            assert set(asked) == {"coordinator.test:443"}
        with proxy(port, inspector, ca):
            code = invite_lead(folder, "renal")
            with pytest.raises(IpevError, match="--ca-file") as caught:
                Lead.create(tmp_path / "renal", code)
            assert not isinstance(caught.value, Unreachable)
            assert Lead.create(tmp_path / "renal", code, tmp_path / "hospital/ca.pem").sites() == []


def loosely_made_authority(folder):
    """As many proxies' roots are: no key usage, and basic constraints that are not critical."""
    old = x509.load_pem_x509_certificate(create_authority(folder, ADDRESS).encode())
    key = load_pem_private_key((folder / "ca.key").read_bytes(), None)
    lifetime = old.not_valid_before_utc, old.not_valid_after_utc
    builder = x509.CertificateBuilder(old.subject, old.subject, key.public_key(), 1, *lifetime)
    root = builder.add_extension(x509.BasicConstraints(True, None), critical=False)
    (folder / "ca.pem").write_bytes(root.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
    return folder / "ca.pem"


@pytest.fixture
def strict_by_default(monkeypatch):
    """As Python 3.13 is."""

    def create(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create)


def test_a_proxys_root_need_not_meet_the_strict_rules_or_be_plain_pem(tmp_path, strict_by_default):
    folder, port = tmp_path / "c", free_port()
    ca = init_coordinator(folder, ADDRESS).ca
    pem = loosely_made_authority(tmp_path / "hospital").read_text(encoding="ascii")
    inspector = issue_server_certificate(tmp_path / "hospital", ADDRESS)
    windows = pem.replace("\n", "\r\n")
    forms = [windows.encode(each) for each in ("ascii", "utf-8-sig", "utf-16")]
    with serving(folder, "127.0.0.1", port), proxy(port, inspector, ca):
        code, file = invite_lead(folder, "renal"), tmp_path / "root.cer"
        for content in (*forms, ssl.PEM_cert_to_DER_cert(pem)):
            file.write_bytes(content)
            assert Lead.create(tmp_path / "renal", code, file).sites() == []
        for content, remedy in {
            create_authority(tmp_path / "other", ADDRESS): r"check that .*root\.cer holds",
            "": "holds no certificate",
            "text": "holds no certificate",
        }.items():
            file.write_text(content, encoding="ascii")
            with pytest.raises(IpevError, match=remedy):
                Lead(tmp_path / "renal").sites()


def test_health_accepts_an_organisations_loosely_made_authority(tmp_path, strict_by_default):
    root = loosely_made_authority(tmp_path / "ca")
    given = issue_server_certificate(tmp_path / "ca", ADDRESS)
    init_coordinator(tmp_path / "c", ADDRESS, certificate=given, private_key=given, ca_file=root)
    with serving(tmp_path / "c", "127.0.0.1", port := free_port()):
        check_health(tmp_path / "c", port)


def test_a_proxys_password_is_in_no_error(monkeypatch, tmp_path):
    init_coordinator(tmp_path / "c", ADDRESS)
    monkeypatch.setenv("HTTPS_PROXY", f"http://user:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(Unreachable, match="HTTPS_PROXY") as caught:
        Lead.create(tmp_path / "cardio", invite_lead(tmp_path / "c", "cardio"))
    assert "hunter2" not in str(caught.value)


def test_a_given_certificate_is_served_and_its_name_is_checked(tmp_path):
    given = certificate_from_new_authority(tmp_path / "ca")
    with_key = tmp_path / "authority-and-key.pem"
    with_key.write_bytes(b"".join((tmp_path / "ca" / n).read_bytes() for n in ("ca.pem", "ca.key")))
    tls = {"certificate": given, "private_key": given, "ca_file": with_key}
    assert "PRIVATE" not in init_coordinator(tmp_path / "c", ADDRESS, **tls).ca
    with serving(tmp_path / "c", "127.0.0.1", port := free_port()), proxy(port):
        run_a_study(Lead.create(tmp_path / "cardio", invite_lead(tmp_path / "c", "cardio")))
        with pytest.raises(IpevError, match="mismatch"):
            Lead(tmp_path / "cardio", "https://other.test").sites()


def test_a_coordinator_works_behind_a_proxy_that_ends_tls(tmp_path):
    front = certificate_from_new_authority(tmp_path / "ca")
    init_coordinator(tmp_path / "c", ADDRESS, behind_proxy=True, ca_file=tmp_path / "ca/ca.pem")
    with serving(tmp_path / "c", port=(port := free_port())) as listening, proxy(port, front):
        assert listening == f"127.0.0.1:{port}"
        lead = Lead.create(tmp_path / "cardio", invite_lead(tmp_path / "c", "cardio"))
        run_a_study(lead)
        browser = new_browser()
        browser.trust_env, browser.verify = True, str(tmp_path / "ca/ca.pem")
        form = hidden_fields(browser.get(lead.sign_in_link(), verify=browser.verify))
        entered = browser.post(
            f"{ADDRESS}/sign-in", form, verify=browser.verify, allow_redirects=False
        )
    assert entered.status_code == 303
    assert entered.headers["Set-Cookie"].startswith("__Host-ipev=")
    assert "Secure" in entered.headers["Set-Cookie"]


@pytest.mark.parametrize("behind_proxy", [True, False])
def test_a_forwarded_address_counts_only_behind_a_proxy(tmp_path, database, behind_proxy):
    settings = init_coordinator(tmp_path / "c", ADDRESS, behind_proxy=behind_proxy)
    client = create_app(settings, database).test_client()

    def attempt(caller):
        return client.post("/api/v1/leads", headers={"X-Forwarded-For": caller}).status_code

    assert [attempt("192.0.2.1") for _ in range(21)] == [401] * 20 + [429]
    assert attempt("192.0.2.2") == (401 if behind_proxy else 429)


def test_mistakes_in_setting_up_name_the_remedy(tmp_path, folder):
    first, second = (certificate_from_new_authority(tmp_path / name) for name in "12")
    for message, options in {
        "both --certificate and --private-key": {"certificate": first},
        "must be the certificate's own": {"certificate": first, "private_key": second},
        "--database takes a URL": {"database": "mysql://host/name"},
        "Cannot open": {"database": f"postgresql://u:hunter2@127.0.0.1:{free_port()}/name"},
    }.items():
        with pytest.raises(IpevError, match=message) as caught:
            init_coordinator(tmp_path / "new", ADDRESS, **options)
        assert "hunter2" not in str(caught.value)
    with pytest.raises(IpevError, match="already holds"):
        init_coordinator(folder, ADDRESS)
    with pytest.raises(IpevError, match="only on loopback"), serving(folder, "0.0.0.0"):
        pass


def test_the_lead_is_prepared_for_the_browsers_warning(tmp_path):
    folder, own = tmp_path / "coordinator", tmp_path / "lead"
    init_coordinator(folder, f"https://127.0.0.1:{free_port()}")
    with serving(folder):
        Lead.create(own, invite_lead(folder, "cardio"))
        result = CliRunner().invoke(app, ["study", "open", "--no-browser", "--folder", str(own)])
    served = x509.load_pem_x509_certificate((folder / "server.pem").read_bytes())
    assert served.fingerprint(hashes.SHA256()).hex() in result.stderr
    assert (own / "coordinator-ca.crt").read_text() == (folder / "ca.pem").read_text()
    assert str(own / "coordinator-ca.crt") in result.stderr
    assert len(result.stdout.split()) == 1
