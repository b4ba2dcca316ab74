"""What a real client or server refuses before anything is spent."""

import shutil

import pytest

from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.errors import InputError
from fedsocial_common.kits import renew
from fedsocial_common.settings.base import flag
from fedsocial_common.settings.deployment import Limits
from fedsocial_common.settings.training import Training
from tests.deployment.outcomes import contents, finish, refusal
from tests.harness.lab import Lab, until


@pytest.mark.parametrize(
    ("asked", "named", "logged"),
    [
        (["--privacy", "secure"], "--allow secure", "hasn't allowed this privacy mode"),
        (["--epsilon", 40], "--max-epsilon 40", "would pass its privacy limit"),
        (["--delta", 0.5], "--max-epsilon", "would pass its privacy limit"),
    ],
)
def test_a_client_at_its_defaults_refuses_more_than_its_limits(lab, asked, named, logged):
    server = lab.server(*asked)
    assert named in refusal(lab.client("client-1"), 1)
    assert named in refusal(lab.client("client-1", "--check"), 1)
    server.await_words(logged)
    assert not (lab.kit("client-1").folder / "ledger.json").exists()
    assert contents(lab.sites / "client-1" / "run") == {}


def test_check_tries_everything_and_neither_joins_nor_writes(lab):
    before = contents(lab.sites / "client-1")
    assert f"Can't reach the server at {lab.dial}" in refusal(lab.client("client-1", "--check", out=None), 1)
    server = lab.server()
    server.await_words("Listening")
    finish(check := lab.client("client-1", "--check", out=None), lab.client("client-1", "--check"))
    assert lab.kit("server").roster.fingerprint in check.said
    assert "Rows: 100.0% will count" in check.said
    assert "50 of 50 users can take part" in check.said
    assert contents(lab.sites / "client-1") == before
    assert "connected" not in server.said


def test_an_off_scale_rating_gets_its_file_and_line_before_joining(lab):
    ratings = lab.data / "client-1" / "ratings.csv"
    lines = ratings.read_text().splitlines()
    ratings.write_text("\n".join([*lines[:6], "ann,item-01,7", *lines[6:]]))
    offline = refusal(lab.client("client-1", "--check", "--scale", 1, 5), 2)
    assert str(ratings) in offline
    assert "line 7" in offline
    server = lab.server()
    server.await_words("Listening")
    assert refusal(lab.client("client-1", "--scale", 1, 5), 2) == refusal(lab.client("client-1", "--check"), 2)
    assert refusal(lab.client("client-1", "--check"), 2) == offline
    assert "the scale 1 to 5, unlike" in refusal(lab.client("client-1", "--check", "--scale", 1, 10), 2)
    assert "connected" not in server.said


def test_a_server_that_lies_about_the_scale_keeps_nobody_away(lab):
    """Or it could ask whether anyone has given a rating above some value."""
    server, clients = lab.server("--scale", 1, 4, "--rounds", 1), lab.clients()
    finish(server)
    assert "Round 1 of 1, with 3 clients" in server.said
    for name, client in zip(lab.names, clients, strict=True):
        assert "ratings.csv, line " in refusal(client, 2)
        assert (lab.sites / name / "run" / "models.safetensors").exists()
        assert "for rows that are spelt or scaled otherwise" in client.said


def test_only_their_owner_can_open_kits_and_run_folders(lab):
    finish(lab.server("--rounds", 1), *lab.clients())
    for name in ("server", *lab.names):
        for folder in (lab.sites / name / "kit", lab.sites / name / "run"):
            paths = [folder, *(path for path in folder.rglob("*") if path.stat().st_size)]
            assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_a_label_off_the_list_and_files_for_another_task(lab):
    files = {"labels": "user,label\nann,yes\nbob,maybe\n", "features": "user,age\nann,1\nbob,2\n"}
    for name, text in (files | {"list": "yes\nno\n", "names": "age\n"}).items():
        (lab.data / name).write_text(text)
    public = ["--catalogue", lab.data / "list", "--feature-names", lab.data / "names"]
    (server := lab.server("--task", "classification", *public)).await_words("Listening")
    data = [lab.data / "labels", "--features", lab.data / "features", "--server", lab.dial]
    client = ["client", *data, "--kit", lab.kit("client-1").folder]
    assert "line 3: the label 'maybe'" in refusal(lab.command(*client, "--check"), 2)
    lab.command(*client, "--out", lab.folder / "run").await_words("1 of 2 users can take part")
    server.await_words("client-1 connected")
    assert "task is classification" in refusal(lab.client("client-2"), 2)


def test_an_absent_server_and_a_strangers_certificate(lab):
    said = refusal(lab.client("client-1", "--patience", 0.2), 1)
    assert f"Gave up on the server at {lab.dial} after 0.2 s" in said
    assert "loopback" in said
    lab.server()
    renew(lab.kit("client-1").folder)
    assert "isn't in the server's roster" in refusal(lab.client("client-1"), 1)


def test_a_client_whose_colluders_need_more_keyholders_is_told_the_fix(tmp_path):
    with Lab(tmp_path, clients=10) as lab:
        lab.server().await_words("Listening")
        finish(lab.client("client-1", "--check", "--colluders", 3))
        said = refusal(lab.client("client-1", "--check", "--colluders", 4), 1)
    assert "needs 9 keyholders, and the roster has 8" in said and "--keyholders" in said


def test_a_kit_in_use_or_copied_is_refused_and_the_first_carries_on(lab, tmp_path):
    server, first = lab.server("--rounds", 2), lab.client("client-1")
    server.await_words("client-1 connected")
    assert server.said.startswith("Listening")
    assert "Another process is using" in refusal(lab.client("client-1", out="second"), 2)
    assert "Another process is using" in refusal(lab.server(out="second"), 2)
    copy = shutil.copytree(lab.kit("client-1").folder, tmp_path / "copy")
    assert "with a copy of the kit" in refusal(lab.client("client-1", "--kit", copy, out="second"), 2)
    assert Ledger.open(copy).spent == 0
    finish(server, first, *map(lab.client, lab.names[1:]))
    assert first.said.count("Connected") == 1
    assert {point["clients"] for point in lab.summary("server")["history"]} == {3}


def test_a_model_past_the_message_limit_is_refused_before_training(lab, tmp_path):
    (catalogue := tmp_path / "large.txt").write_text("\n".join(f"item-{number}" for number in range(150_000)))
    assert "past the limit of 1,073,741,824" in refusal(lab.server("--catalogue", catalogue, "--width", 512), 2)
    assert contents(lab.sites / "server" / "run") == {}


def test_options_that_cannot_work_leave_the_folder_free(lab):
    assert "--quorum 4" in refusal(lab.server("--quorum", 4), 2)
    assert "kit of the client" in refusal(lab.server("--kit", lab.kit("client-1").folder), 2)
    assert "simulations only" in refusal(lab.server("--privacy", "paper"), 2)
    assert "at most 10,000" in refusal(lab.server("--rounds", 10_001), 2)
    assert "power of two, such as 1024" in refusal(lab.client("client-1", "--size-class", 1000), 2)
    assert "too small for DATA" in refusal(lab.client("client-1", "--size-class", 16), 2)
    assert "Give --out" in refusal(lab.client("client-1", out=None), 2)
    assert contents(lab.sites / "server" / "run") == {}


def test_the_same_out_with_other_settings_or_data_is_refused(lab):
    server, client = lab.server("--rounds", 2), lab.client("client-1")
    until((lab.sites / "client-1" / "run" / "run.json").exists)
    server.kill()
    client.kill()
    before = contents(lab.sites)
    assert "--rounds was 2 and is now 3" in refusal(lab.server("--rounds", 3), 2)
    (other := lab.data / "other.txt").write_text("item-01\nitem-02\n")
    assert "the catalogue differs" in refusal(lab.server("--rounds", 2, "--catalogue", other), 2)
    (lab.data / "none.csv").write_text("user,friend\n" + ",".join(_users(lab)[:2]))
    assert "--friends differs" in refusal(lab.client("client-1", "--friends", lab.data / "none.csv"), 2)
    lab.server("--rounds", 3, out="next")
    assert "--rounds was 2 and is now 3" in refusal(lab.client("client-1"), 2)
    assert before.items() <= contents(lab.sites).items()


def _users(lab):
    return sorted({line.split(",")[0] for line in (lab.data / "client-1/ratings.csv").read_text().splitlines()[1:]})


@pytest.mark.parametrize(
    ("group", "name"), [(Training, "epsilon"), (Training, "delta"), (Limits, "max_epsilon"), (Limits, "max_delta")]
)
def test_budgets_that_mean_nothing_are_refused(group, name):
    for value in ["0", "-1", "nan", "inf", *["1", "2"] * ("delta" in name)]:
        with pytest.raises(InputError, match=f"{flag(name)} {value}: "):
            group.pick({name: value})
