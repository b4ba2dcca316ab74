"""The model is never out of reach, and the operator can see how a run stands."""

import csv
import shutil

import numpy as np
import pytest

import fedsocial
from fedsocial_common.kits import Kit, new_kit, trust
from fedsocial_common.protocol.messages import Request
from tests.deployment.outcomes import finish, refusal
from tests.deployment.test_faults import Gate
from tests.harness.wiretap import Wiretap, opened


def test_a_site_that_has_lost_its_folder_and_one_that_joins_later_get_the_model_at_no_cost(lab):
    finish(lab.server("--rounds", 1), *lab.clients())
    spent, summary = lab.spent("client-1"), lab.summary("client-1")
    assert summary["privacy"]["plan"] == pytest.approx(lab.summary("server")["privacy"]["plan"])
    shutil.rmtree(lab.sites / "client-1/run")
    (server := lab.server("--rounds", 1)).await_words("Offering its model")
    finish(lab.client("client-1"))
    server.kill()
    assert (lab.spent("client-1"), lab.summary("client-1")) == (spent, summary)

    west = new_kit(lab.sites / "west/kit", "west", joining=lab.kit("server").roster_file)
    trust(lab.kit("server").folder, [west.roster_file])
    shutil.copytree(lab.data / "client-2", lab.data / "west")
    finish(lab.server("--rounds", 1), lab.client("west"))
    np.testing.assert_equal(lab.shared("west"), lab.shared("server"))
    assert (lab.spent("west"), lab.ledger("west").unfinished) == (0, [])
    assert Kit.open(west.folder).roster.keyholders[-1] == "west"


def test_when_the_servers_folder_is_lost_a_site_finishes_with_the_last_parameters_that_it_saw(lab):
    seen = {}

    def note(name, frame):
        if (found := opened(frame, Request)) and (found[0].purpose, found[0].round) == ("gradients", 2):
            seen.update(found[1])
        return [frame]

    with Wiretap(lab, down=note) as tap:
        gate = Gate(tap, 4)
        server, clients = lab.server("--rounds", 9), lab.clients("--patience", 30)
        with gate:
            status = lab.command("server", "--status", "--out", lab.sites / "server/run")
            finish(status)
            for party in server, *clients:
                party.kill()
    summary, *table = status.said.splitlines()
    assert "gradients " in summary and " of 9" in summary and "ε = " in summary
    assert [(row["client"], row["state"]) for row in csv.DictReader(table)] == [(n, "present") for n in lab.names]

    shutil.rmtree(lab.sites / "server/run")
    lab.dial, spent = lab.listen, lab.spent("client-1")
    assert "add --finish-now" in refusal(lab.client("client-1", "--patience", 0.1), 1)
    assert "needs the --out of a run" in refusal(lab.client("client-1", "--finish-now", out="other"), 2)
    finish(lab.client("client-1", "--finish-now"))
    final = lab.shared("client-1")
    assert seen and all(np.array_equal(final[name], seen[name]) for name in seen)
    assert (lab.summary("client-1")["rounds"], lab.summary("client-1")["privacy"]["rho"]) == (2, spent)
    assert lab.ledger("client-1").unfinished == []
    assert len(fedsocial.Run(lab.sites / "client-1/run").recommend(k=1)) == 50
