"""Real processes under faults. With exact sums, a run that lost nothing ends just where an undisturbed one does."""

import resource
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest

from benchmarks.faults.__main__ import UNSHARE
from fedsocial import inputs
from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial_client.data.client_data import ClientData
from fedsocial_common.protocol import wire
from fedsocial_common.protocol.messages import Request, Upload
from fedsocial_common.tasks.registry import task_for
from tests.deployment.outcomes import finish, refusal
from tests.harness.lab import until
from tests.harness.wiretap import MALFORMED, Wiretap, opened, twice
from tests.harness.witness import Witness

ROUNDS = 6
EXACT = ("--privacy", "secure", "--rounds", ROUNDS)


def assert_same_as_in_process(lab):
    given = {"privacy": "secure", "rounds": ROUNDS, "scale": lab.scale, "catalogue": lab.data / "catalogue.txt"}
    task = task_for(inputs.draw_up(given))
    parts = {
        name: ClientData.read(lab.data / name / "ratings.csv", task="rating", friends=lab.data / name / "friends.csv")
        for name in lab.names
    }
    expected = task.final(federate(task, simulated_sites(task, parts)).progress.shared)
    assert not np.array_equal(expected["weights"], task.initial()["weights"])
    for name in "server", *lab.names:
        for key, array in lab.shared(name).items():
            np.testing.assert_allclose(array, expected[key], atol=1e-5, err_msg=key)


class Gate:
    """Holds back the requests for one gradient round until the block ends, so that a fault comes at a known moment."""

    def __init__(self, tap, number):
        self._reached, self._open, self._tap, self._down = set(), threading.Event(), tap, tap.down
        self._number, tap.down = number, self._hold

    def _hold(self, name, frame):
        frames = self._down(name, frame)
        if (found := opened(frame, Request)) and (found[0].purpose, found[0].round) == ("gradients", self._number - 1):
            self._reached.add(name)
            self._open.wait(120)
        return frames

    def __enter__(self):
        until(lambda: len(self._reached) >= 3)

    def __exit__(self, *exception):
        self._open.set()


def test_with_noise_off_both_grids_reach_the_same_parameters_whatever_strangers_do(lab):
    server = lab.server(*EXACT)
    server.await_words("Listening")
    with ExitStack() as held:
        strangers = [held.enter_context(socket.create_connection(wire.Address.parse(lab.listen))) for _ in range(100)]
        for stranger in strangers[50:]:
            stranger.sendall(b"\x16\x03\x01")
        clients = lab.clients("--allow", "secure")
        for stranger in strangers[:5]:
            with suppress(ConnectionError):
                stranger.sendall(bytes(20_000_000))
        finish(server, *clients)
        for stranger in strangers:
            with suppress(ConnectionError):
                assert len(stranger.recv(1000)) <= 7  # nothing, or a TLS alert
    assert_same_as_in_process(lab)


def test_bad_uploads_are_rejected_by_name_and_leave_the_model_untouched(lab):
    waiting, seen = [twice, *MALFORMED.values()], []

    def spoil(name, frame):
        if name != "client-2" or not (found := opened(frame, Upload)) or found[0].attempt == 1:
            return [frame]
        seen.append(frame)
        return waiting.pop(0)(frame) if waiting and len(seen) % 2 else [frame]

    with Wiretap(lab, up=spoil):
        finish(server := lab.server(*EXACT), *lab.clients("--allow", "secure"))
    assert waiting == []
    assert server.said.count("Rejected an upload from client-2") == len(MALFORMED) - 1
    assert server.said.count("Dropped a reply from client-2") == 2
    assert_same_as_in_process(lab)


@pytest.mark.slow
def test_a_client_that_spoils_every_round_is_left_out_and_still_gets_the_model(lab):
    def spoil(name, frame):
        found = name == "client-3" and opened(frame, Upload)
        return MALFORMED["too short"](frame) if found and found[0].attempt > 3 else [frame]

    with Wiretap(lab, up=spoil):
        finish(lab.server("--rounds", 30), *lab.clients())
    summary = lab.summary("server")
    assert (summary["rounds"], summary["privacy"]["plan"]["reserve"]) == (30, pytest.approx(0.02))
    assert {point["clients"] for point in summary["history"]} == {2}


def test_after_signals_and_a_full_disk_on_either_side_the_same_commands_lose_nothing(lab):
    with Wiretap(lab) as tap:
        faults = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, "no room"]
        gates = [Gate(tap, number + 2) for number in range(len(faults))]
        server, clients = lab.server(*EXACT), lab.clients("--allow", "secure")
        for gate, fault in zip(gates, faults, strict=True):
            with gate:
                for party in server, clients[0]:
                    if fault == "no room":
                        resource.prlimit(party.process.pid, resource.RLIMIT_FSIZE, (100, 100))
                    else:
                        party.signal(fault)
                        assert party.wait() == (-fault if fault == signal.SIGKILL else 1)
                        assert fault == signal.SIGKILL or "Give the same command again" in party.said
            for party in server, clients[0]:
                assert party.wait() != 0
                assert not list((lab.sites / party.name).glob("*/.*.partial"))
            server.start()
            clients[0].start()
        finish(server, *clients)
    assert "Resuming after" in server.said
    assert_same_as_in_process(lab)


@pytest.mark.slow
def test_the_rest_go_on_without_a_frozen_client_and_it_gets_the_final_model(lab):
    with Wiretap(lab) as tap:
        witness, gate = Witness(lab, tap), Gate(tap, 2)
        server, clients = lab.server("--rounds", 20, "--round-timeout", 8), lab.clients()
        with gate:
            clients[2].signal(signal.SIGSTOP)
        server.await_words("Waiting up to 60 s for client-3 to fetch the model")
        clients[2].signal(signal.SIGCONT)
        finish(server, *clients)
    assert "client-3 didn't answer within 8 s" in server.said
    assert witness.violations == []
    assert lab.summary("server")["history"][-1]["clients"] == 2
    assert np.array_equal(lab.shared("client-3")["weights"], lab.shared("server")["weights"])
    assert 0 < lab.spent("client-3") < lab.spent("client-1")


def test_with_too_few_clients_the_server_stops_with_a_checkpoint_and_the_ledgers_go_on(lab):
    with Wiretap(lab) as tap:
        witness, gate = Witness(lab, tap), Gate(tap, 3)
        server, clients = lab.server("--rounds", 20), lab.clients()
        with gate:
            for party in server, *clients[1:]:
                party.kill()
        stopped = lab.server("--rounds", 20, "--patience", 0.5)
        assert "of the 2 clients needed" in refusal(stopped, 1)
        assert not (lab.sites / "server/run/summary.json").exists()
        for party in server, *clients[1:]:
            party.start()
        finish(server, *clients)
    assert "Resuming after 5 finished steps" in server.said
    assert witness.violations == []
    assert lab.summary("server")["privacy"]["rho"] >= max(map(lab.spent, lab.names)) - 1e-12


@pytest.mark.slow
def test_the_witness_notices_a_lost_round_and_a_forgotten_ledger(lab):
    with Wiretap(lab) as tap:
        witness, gate = Witness(lab, tap), Gate(tap, 3)
        server, clients = lab.server(), lab.clients()
        with gate:
            for party in server, *clients:
                party.kill()
        for file in [*lab.sites.glob("server/run/checkpoint-*"), *lab.sites.glob("*/kit/ledger.json")]:
            file.unlink()
        for name in lab.names:
            (lab.kit(name).folder / "kit.json").write_text('{"format": 2}')
        for party in server, *clients:
            party.start()
        until(lambda: any("ledger is below" in violation for violation in witness.violations))
    assert any("attempt 1 again" in violation for violation in witness.violations)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "report"),
    [(["--faults", 24], " 0 violations"), (["--rounds", 300], "MiB")],
)
def test_the_benchmark_in_small(mode, report):
    trial = [*UNSHARE, "mount", "-t", "tmpfs", "disk", "/tmp"]
    if mode[0] == "--faults" and subprocess.run(["env", *trial], capture_output=True, check=False).returncode:
        pytest.skip("mount and network namespaces can't be made here")
    command = [sys.executable, "-m", "benchmarks.faults", *map(str, mode)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert report in done.stdout
