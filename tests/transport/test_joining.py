import logging
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest

from fedsocial.runtimes.demo import free_ports
from fedsocial_client.transport.connection import probe
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.kits import Kit, Party, Roster, new_kit, provision, renew, trust
from fedsocial_common.kits.party import certify
from fedsocial_common.protocol import wire
from fedsocial_server.grid import GrpcGrid
from tests.transport.toys import address_of, answers, await_clients, echo, in_background, serve, until


def refusal(kit, address):
    """What a probe raises, and a patient client too, with no waiting."""
    with pytest.raises(FedsocialError) as probed:
        probe(kit, address)
    assert str(in_background(echo, kit, address, 3600).exception(30)) == str(probed.value)
    return str(probed.value)


@pytest.fixture
def port():
    return free_ports(1)[0]


def test_a_client_waits_for_the_server_and_rejoins_after_a_restart(kits, port, caplog):
    caplog.set_level(logging.INFO, "fedsocial")
    client = in_background(echo, kits("a"), f"127.0.0.1:{port}")
    until(lambda: f"for the server at 127.0.0.1:{port}. Connection refused" in caplog.text)
    for stop in False, False, True:
        with serve(kits("server"), port) as grid:
            await_clients(grid, "a")
            assert answers(grid, "a", b"x", stop) == {"a": b"x"}
    assert client.result(30) is None


def test_giving_up_names_the_address_and_suspects_loopback(kits, port):
    with pytest.raises(FedsocialError, match=rf"Gave up on the server at 127.0.0.1:{port} after 0.2 s.*container"):
        echo(kits("a"), f"127.0.0.1:{port}", patience=0.2)
    with pytest.raises(FedsocialError, match=rf"Can't reach the server at 127.0.0.1:{port}.*container"):
        probe(kits("a"), f"127.0.0.1:{port}")


def test_a_host_name_works_and_no_proxy_is_used(tmp_path, port, monkeypatch):
    for variable in "grpc_proxy", "https_proxy", "http_proxy":
        monkeypatch.setenv(variable, f"http://127.0.0.1:{port}")
    for variable in "no_proxy", "no_grpc_proxy":
        monkeypatch.delenv(variable, raising=False)
    provision(["localhost"], ["a"], tmp_path)
    with GrpcGrid(Kit.open(tmp_path / "server"), "localhost:0") as grid:
        probe(Kit.open(tmp_path / "a"), f"LocalHost:{grid.port}")
        assert "host name localhost, not 127.0.0.1" in refusal(Kit.open(tmp_path / "a"), address_of(grid))


def test_a_client_outside_the_servers_roster(kits):
    with serve(kits("server")) as grid:
        assert "isn't in the server's roster" in refusal(renew(kits("a").folder), address_of(grid))


def test_a_server_outside_the_clients_roster(kits):
    """Neither a new key, nor the server's own key in another certificate, nor a client's key will do."""
    for key in kits("server").key, kits("b").key, renew(kits("server").folder).key:
        impostor = replace(kits("server"), key=key, party=certify(key, "server", ["127.0.0.1"]))
        vars(impostor)["roster"] = kits("a").roster
        with serve(impostor) as grid:
            assert "doesn't show the server's certificate" in refusal(kits("a"), address_of(grid))


def test_an_expired_client(kits, expire, caplog):
    expire("a")
    caplog.clear()
    with serve(kits("server")) as grid:
        assert "certificate of a expired" in caplog.text
        assert "certificate of a expired" in refusal(kits("a"), address_of(grid))


def test_an_expired_server(kits, expire, monkeypatch):
    expire("server")
    with pytest.raises(InputError, match=r"server expired.*kit renew"):
        serve(kits("server"))
    with monkeypatch.context() as patch:
        patch.setattr(Party, "date_problem", lambda party: None)  # as if it had started while still valid
        grid = serve(kits("server"))
    with grid:
        assert "certificate of server expired" in refusal(kits("a"), address_of(grid))


def test_peers_that_speak_plain_text(kits):
    plain = grpc.server(ThreadPoolExecutor(1))
    plain_port = plain.add_insecure_port("127.0.0.1:0")
    plain.start()
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as web:
        in_background(web.serve_forever, 0.01)
        try:
            for port in plain_port, web.server_port:
                assert "speaks plain text" in refusal(kits("a"), f"127.0.0.1:{port}")
        finally:
            web.shutdown()
            plain.stop(0)


def test_another_roster_is_refused_by_both_sides_and_the_difference_named(kits, tmp_path, caplog):
    others = [kits("server"), kits("a"), renew(kits("b").folder), new_kit(tmp_path / "d", "d")]
    trust(kits("a").folder, [kit.certificate_file for kit in others])
    with serve(kits("server")) as grid:
        assert (
            "only the server's has 'c'; only this client's has 'd'; they have different certificates for 'b'"
            in refusal(kits("a"), address_of(grid))
        )
        assert grid.get_node_ids() == []
    assert f"Refused a: its roster fingerprint is {kits('a').roster.fingerprint}" in caplog.text


def test_another_choice_of_keyholders_is_another_roster(tmp_path):
    names = list("abcdefghi")
    roster = provision(["127.0.0.1"], names, tmp_path)
    trust(tmp_path / "a", Roster(roster.parties.values(), names[1:]))
    with serve(Kit.open(tmp_path / "server")) as grid:
        assert "only one has as keyholders 'a', 'i'" in refusal(Kit.open(tmp_path / "a"), address_of(grid))


def test_another_protocol_version(kits, monkeypatch):
    with serve(kits("server")) as grid:
        monkeypatch.setattr(wire, "PROTOCOL", 99)
        assert "protocol version 2, and this client 99" in refusal(kits("a"), address_of(grid))


def test_the_subjects_that_tls_lists_to_strangers_name_nobody(tmp_path):
    roster = provision(["hub"], ["north-hospital"], tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=roster.pem.decode())
    assert context.cert_store_stats() == {"x509": 2, "x509_ca": 0, "crl": 0}
    assert b"hospital" not in roster.parties["north-hospital"].certificate.subject.public_bytes()


def test_failed_handshakes_leave_the_terminal_clean_even_if_grpc_was_imported_first(kits):
    script = """
import grpc, flwr, pathlib, sys
from fedsocial_client.transport.connection import probe
from fedsocial_common.kits import Kit, renew
from fedsocial_server.grid import GrpcGrid
with GrpcGrid(Kit.open(pathlib.Path(sys.argv[1])), "127.0.0.1:0") as grid:
    try:
        probe(renew(pathlib.Path(sys.argv[2])), f"127.0.0.1:{grid.port}")
    except Exception as error:
        print(error)
"""
    command = ["env", "-u", "GRPC_VERBOSITY", sys.executable, "-c", script, kits("server").folder, kits("a").folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "isn't in the server's roster" in done.stdout
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("text", "written"),
    [("Hub", "hub:7470"), ("hub:1", "hub:1"), ("::1", "[::1]:7470"), ("[0::1]:5", "[::1]:5")],
)
def test_addresses(text, written):
    assert str(wire.Address.parse(text)) == written


@pytest.mark.parametrize("text", ["", ":80", "hub:x", "hub:70000", "https://hub:1", "hub:1/a", "me@hub:1", "a..b"])
def test_bad_addresses(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        wire.Address.parse(text)
