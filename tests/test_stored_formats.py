"""What a release stored opens whole. Each folder in `fixtures` was written by that release, with throw-away keys, and
`answers.json` is what it answered then. They are never written again."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import fedsocial
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.data.ids import as_names
from fedsocial_common.kits import Kit
from fedsocial_common.privacy.accounting import rho_of
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_server.checkpoints import Checkpoints

RELEASES = sorted(Path(__file__).with_name("fixtures").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def answers(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return json.loads(Path("answers.json").read_text())


def test_runs_answer_as_they_did(answers):
    for name, expected in answers["runs"].items():
        run, user = fedsocial.Run(name), answers["user"]
        asked = {"predict": [pd.read_csv("ratings.csv")[::25]], "recommend": [user, 2], "explain": [user]}
        assert run.summary["rounds"] == 3
        for question, table in expected.items():
            now = getattr(run, question)(*asked[question], marks=False)
            pd.testing.assert_frame_equal(now, pd.DataFrame(**table), check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("name", ["client-1", "ranking"])
def test_a_stored_run_takes_an_update_and_keeps_its_users(answers, name):
    run = fedsocial.Run(name)
    before = set(run.explain(answers["user"]).name)
    run.update(pd.DataFrame({"user": ["zoe"], "item": ["item-01"], "rating": [5]}))
    assert "item-01" in set(run.explain("zoe").name)
    assert len(before & set(run.explain(answers["user"]).name)) >= len(before) - 1


def test_a_servers_run_resumes_and_starts_another(answers):
    progress = Checkpoints(Path("server")).latest()
    assert (progress.done["gradients"], sorted(progress.delivered)) == (3, ["client-1", "client-2"])
    assert RunFolder(Path("server")).spec().digest == RunFolder(Path("client-1")).spec().digest
    settings = {"clients": 2, "rounds": 1, "width": 2, "seed": 0}
    warm, cold = (fedsocial.simulate("ratings.csv", **settings, **more) for more in ({"start_from": "server"}, {}))
    assert not warm.predict("ratings.csv").equals(cold.predict("ratings.csv"))


def test_kits_keep_their_keys_roster_and_ledger(answers):
    kits = {name: Kit.open(Path("kits", name)) for name in ("server", "client-1", "client-2")}
    assert {kit.roster.fingerprint for kit in kits.values()} == {answers["roster"]}
    assert kits["client-1"].keyring().key("client-2", b"") == kits["client-2"].keyring().key("client-1", b"")
    assert Ledger.open(kits["client-1"].folder).spent == pytest.approx(0.98 * rho_of(epsilon=4, delta=1e-5) / 2)


@pytest.mark.parametrize("answers", RELEASES[1:], indirect=True, ids=lambda folder: folder.name)
def test_from_format_2_a_ledger_knows_its_users_and_a_run_keeps_its_events(answers):
    ledger = Ledger.open(Path("kits/client-1"))
    spent = ledger.spent_by(ledger.lists.hashes(as_names([answers["user"], "zoe"])))
    assert spent.tolist() == pytest.approx([ledger.spent, 0])
    waiting, taken_in = fedsocial.Run("client-1"), fedsocial.Run("ranking")
    waiting.update()
    assert "user-01" in set(waiting.explain(answers["user"]).name)
    assert "item-16" in set(taken_in.explain("user-02").name)


def test_every_file_from_a_newer_version_is_refused(answers):
    openers = {
        "kits/client-1/kit.json": lambda: Kit.open(Path("kits/client-1")),
        "kits/client-2/ledger.json": lambda: Ledger.open(Path("kits/client-2")),
        "server/run.json": RunFolder(Path("server")).spec,
        "server/checkpoint-a.safetensors": Checkpoints(Path("server")).latest,
        "client-1/summary.json": lambda: fedsocial.Run("client-1"),
        "paper/models.safetensors": lambda: fedsocial.Run("paper"),
        "ranking/shared.safetensors": lambda: fedsocial.Run("ranking").forget(answers["user"]),
    }
    for name, opener in openers.items():
        content, versions = re.subn(rb'"format": \d', b'"format": 9', Path(name).read_bytes())
        assert versions == 1
        Path(name).write_bytes(content)
        with pytest.raises(fedsocial.InputError, match="newer fedsocial"):
            opener()
