"""The kits, ledgers and deployed run folders that 0.1.0 stored go on working in format 2."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedsocial
from fedsocial.runtimes import kit_upkeep
from fedsocial.runtimes.deployment import open_site
from fedsocial.runtimes.server_process import open_federation
from fedsocial.simulation.federation import respond_or_raise
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial_client.federation.app import client_app
from fedsocial_client.federation.finalise import finalise
from fedsocial_client.privacy.ledger import Ledger, LostLedgerError
from fedsocial_common.data.ids import as_names
from fedsocial_common.errors import InputError
from fedsocial_common.kits import Kit, Party
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.deployment import Limits
from fedsocial_common.settings.training import Training
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.tasks.plan import budget_of
from fedsocial_server.checkpoints import _checksum

KIT, DATA = Path("kits/client-1"), "sites/client-1/ratings.csv"
SERVER = {"catalogue": "sites/catalogue.txt", "scale": (1, 5), "width": 2, "runs": 2, "rounds": 3, "linger": 0}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "fixtures/0.1.0", tmp_path / "stored"))
    monkeypatch.setattr(Party, "date_problem", lambda party: None)  # the fixture's certificates last two years


def serve(out, **more):
    """The server's command, with both clients on their stored kits and new run folders."""
    sites = {
        name: open_site(Kit.open(Path("kits", name)), DATA, RunFolder(Path(f"{out}-{name}")), {})
        for name in ("client-1", "client-2")
    }
    for site in sites.values():
        site.folder.path.mkdir()
        site.timing = None
    with RunFolder(Path(out)).held() as folder:
        federation = open_federation(Kit.open(Path("kits/server")), folder, SERVER | more)
        federation.run(
            LocalGrid({name: client_app(lambda m, _, s=site: respond_or_raise(s, m)) for name, site in sites.items()})
        )
    return federation, sites["client-1"]


def can_afford_a_whole_run(*users):
    ledger, spec = Ledger.open(KIT), RunSpec("next", Training(), as_names([]))
    return ledger.can_afford(spec, ledger.lists.hashes(as_names(users)), limit=budget_of(Training())).tolist()


def test_readers_tell_a_files_version():
    storage.write_json(Path("new.json"), {})
    storage.write_arrays(Path("new.safetensors"), {}, {})
    files = "new.json", "new.safetensors", "server/run.json", "server/shared.safetensors"
    assert [storage.version_of(Path(file)) for file in files] == [2, 2, 1, 1]


def test_the_kits_keep_their_fingerprint_and_train_again_within_what_is_left():
    assert Kit.open(KIT).roster.fingerprint == json.loads(Path("answers.json").read_text())["roster"]
    before = Ledger.open(KIT).spent
    federation, site = serve("february", start_from="server", min_rows=1)
    assert (federation.summary()["rounds"], len(site.left_out)) == (3, 0)
    assert Ledger.open(KIT).spent == pytest.approx(2 * before)
    assert storage.version_of(KIT / "ledger.json") == storage.version_of(KIT / "kit.json") == 2
    assert len(serve("march", start_from="february")[1].left_out) == 12


def test_a_finished_server_offers_its_model_again_and_a_finished_client_says_that_it_is():
    spent, summary = Ledger.open(KIT).spent, storage.read_json(Path("server/summary.json"))
    federation, site = serve("server")
    stored = storage.read_arrays(Path("server/shared.safetensors"))[0]
    assert all(np.array_equal(array, stored[name]) for name, array in site.outcome.shared.items() if name in stored)
    assert (Ledger.open(KIT).spent, federation.summary()) == (spent, summary)
    assert sum(site.final.finish.bought.values()) == pytest.approx(spent, rel=0.2)
    assert fedsocial.client(DATA, kit=KIT, out="client-1").summary["rounds"] == 3


def test_a_run_that_was_cut_short_is_finished_and_costs_no_more_than_it_would_have():
    last_round = 0.0191981897 / 3
    for file in Path("server").glob("checkpoint-*"):
        arrays, fields = storage.read_arrays(file)
        del fields["crc"]
        fields |= {"attempt": 5, "spent": fields["spent"] - last_round, "delivered": []}
        fields["done"]["gradients"] = 2
        storage.write_arrays(file, arrays, fields | {"crc": _checksum(arrays, fields)})
    for name in "shared.safetensors", "summary.json":
        Path("server", name).unlink()
    federation, site = serve("server")  # the ledgers have been charged for the third round, whose sum was lost
    assert (federation.summary()["rounds"], len(site.left_out)) == (3, 0)
    assert Ledger.open(KIT).spent == pytest.approx(budget_of(Training(runs=2)))


def as_a_ranking_run(rounds, spent):
    """The stored server's folder with the stored simulation's ranking, cut short. The kits have spent nothing on it."""
    shared = storage.by_folder(storage.read_arrays(Path("ranking/shared.safetensors"))[0])[""]
    description, ranked = (json.loads(Path(name, "run.json").read_text()) for name in ("server", "ranking"))
    ranked["charter"]["settings"]["privacy"] = "private"
    Path("server/run.json").write_text(json.dumps(description | {"charter": ranked["charter"]}))
    Path("catalogue.txt").write_text("\n".join(ranked["charter"]["catalogue"]))
    for file in Path("server").glob("checkpoint-*"):
        fields = {name: value for name, value in storage.read_arrays(file)[1].items() if name != "crc"}
        fields |= {"done": {"counts": 1, "gradients": rounds}, "spent": spent, "delivered": []}
        fields["groups"] = dict.fromkeys(fields["done"], fields["groups"]["counts"])
        storage.write_arrays(file, shared, fields | {"crc": _checksum(shared, fields)})
    for name in "shared.safetensors", "summary.json":
        Path("server", name).unlink()
    for kit in Path("kits").glob("client-*"):
        (kit / "ledger.json").unlink()
    settings = {name: value for name, value in ranked["charter"]["settings"].items() if name != "min_rows"}
    return shared, settings | {"catalogue": "catalogue.txt"}


@pytest.mark.parametrize(("rounds", "share"), [(1, 0.45), (2, 0.7)])
def test_a_ranking_run_that_was_cut_short_begins_again_or_ends_with_the_vectors_that_it_has(rounds, share):
    budget = budget_of(Training())
    stored, settings = as_a_ranking_run(rounds, share * budget)
    federation, site = serve("server", **settings)
    summary, kept = federation.summary(), federation.task.migrate(stored)["vectors"]
    assert "lost" not in summary["privacy"]["plan"] and finalise(site)["rounds"] == summary["rounds"]
    if share < 0.5:
        assert (summary["rounds"], summary["privacy"]["rho"]) == (3, pytest.approx(budget))
        assert site.outcome.shared["core"].any() and site.outcome.shared["vectors"].any()
    else:
        assert (summary["rounds"], summary["shortened"], Ledger.open(KIT).spent) == (rounds, True, 0)
        assert np.array_equal(site.outcome.shared["vectors"], kept)


@pytest.mark.parametrize("out", ["client-1", "ranking"])
def test_a_client_that_had_the_final_parameters_and_no_model_yet_makes_one(out):
    if out == "ranking":  # a simulation's folder, which differs from a client's in its role
        description = json.loads(Path("ranking/run.json").read_text())
        description["inputs"] = json.loads(Path("client-1/run.json").read_text())["inputs"]
        Path("ranking/run.json").write_text(json.dumps(description))
        arrays, fields = storage.read_arrays(file := Path("ranking/shared.safetensors"))
        storage.write_arrays(file, arrays, fields | {"delivered": True, "rounds": 3})
    for name in "models.safetensors", "summary.json":
        Path(out, name).unlink()
    run = fedsocial.client(DATA, kit=KIT, out=out, friends="sites/client-1/friends.csv")
    assert run.summary["rounds"] == 3 and run.summary["served"] != "spoilt"
    assert len(run.recommend(k=1)) == 12


def test_its_charges_count_against_everyone_until_the_run_folder_says_who_was_there(capsys):
    assert "kit upgrade" in kit_upkeep.statement(Kit.open(KIT), Limits())
    assert can_afford_a_whole_run("user-01", "newcomer") == [False, False]
    kit_upkeep.upgrade(Kit.open(KIT), [Path("client-1")])
    assert can_afford_a_whole_run("user-01", "newcomer") == [False, True]
    assert "kit upgrade" not in kit_upkeep.statement(Kit.open(KIT), Limits())


def test_a_folder_that_was_updated_or_is_anothers_proves_nothing():
    for kit, folder in (KIT, "server"), (KIT, "ranking"), (Path("kits/client-2"), "client-1"):
        with pytest.raises(InputError, match="own folder"):
            kit_upkeep.upgrade(Kit.open(kit), [Path(folder)])
    fedsocial.Run("client-1").update(pd.read_csv(DATA)[:9])
    with pytest.raises(InputError, match="proves nothing"):
        kit_upkeep.upgrade(Kit.open(KIT), [Path("client-1")])
    assert can_afford_a_whole_run("newcomer") == [False]


def test_once_it_has_been_opened_a_missing_ledger_is_noticed():
    Ledger.open(KIT)
    (KIT / "ledger.json").unlink()
    with pytest.raises(LostLedgerError, match="missing"):
        open_site(Kit.open(KIT), DATA, None, {})
    kit_upkeep.renew(Kit.open(KIT), [])
    assert can_afford_a_whole_run("newcomer") == [False]


def test_a_stored_model_of_nan_starts_no_run_and_makes_no_model():
    for folder in "server", "client-1":
        arrays, fields = storage.read_arrays(file := Path(folder, "shared.safetensors"))
        storage.write_arrays(file, arrays | {"weights": arrays["weights"] * np.nan}, fields)
    for out, more in ("server", {}), ("next", {"start_from": "server"}):
        with pytest.raises(fedsocial.FedsocialError, match="NaN"):
            serve(out, **more)
    with pytest.raises(fedsocial.FedsocialError, match="NaN"):
        fedsocial.client(DATA, kit=KIT, out="client-1")
