import random
import stat

import pytest

from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.kits import Kit, Roster, new_kit, provision, renew, trust
from fedsocial_common.kits.party import certify


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_provisioned_kits_share_a_roster_and_agree_on_pairwise_keys(kits):
    server, a, b = kits("server"), kits("a"), kits("b")
    assert (server.is_server, a.is_server, a.name) == (True, False, "a")
    assert (a.roster.clients, a.roster.hosts) == (("a", "b", "c"), ("127.0.0.1",))
    assert server.roster.fingerprint == a.roster.fingerprint
    shared = a.exchange_key.exchange(a.roster.exchange_keys["b"])
    assert shared == b.exchange_key.exchange(b.roster.exchange_keys["a"])
    assert shared != a.exchange_key.exchange(a.roster.exchange_keys["c"])


def test_the_key_is_in_one_file_that_only_its_owner_reads(kits):
    kit = kits("a")
    assert [path for path, text in contents(kit.folder).items() if b"PRIVATE" in text] == [kit.key_file]
    assert stat.S_IMODE(kit.key_file.stat().st_mode) == 0o600


def test_sites_that_make_their_own_kits_reach_one_fingerprint_in_any_order(tmp_path):
    made = [new_kit(tmp_path / "hub", "server", ["Hub.test", "::1"]), *(new_kit(tmp_path / n, n) for n in "xyz")]
    assert "No roster yet" in made[1].describe()
    with pytest.raises(InputError, match="kit trust"):
        _ = made[1].roster
    files, shuffler = [kit.certificate_file for kit in made], random.Random(0)
    [fingerprint] = {trust(kit.folder, [*shuffler.sample(files, 4), kit.certificate_file]).fingerprint for kit in made}
    assert Kit.open(tmp_path / "x").roster.hosts == ("hub.test", "::1")
    assert fingerprint in Kit.open(tmp_path / "x").describe()
    assert trust(tmp_path / "x", files[:-1]).fingerprint != fingerprint


@pytest.mark.parametrize(
    ("hosts", "clients"),
    [
        *((["hub"], ["a", name]) for name in ["", "..", "../up", "a/b", "a", "A", "server", "Server", "b\n", "b" * 65]),
        *(([host], ["a"]) for host in ["", "hub:80", "http://hub", "*.hub", "a b", "hub\n"]),
        ([], ["a"]),
        (["hub"], []),
    ],
)
def test_bad_names_are_refused_before_anything_is_written(tmp_path, hosts, clients):
    with pytest.raises(InputError):
        provision(hosts, clients, tmp_path / "kits")
    assert not list(tmp_path.iterdir())


def test_a_kit_is_never_overwritten(tmp_path):
    new_kit(tmp_path / "b", "b")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="never overwritten"):
        provision(["hub"], ["a", "b"], tmp_path)
    with pytest.raises(InputError, match="never overwritten"):
        new_kit(tmp_path / "b", "other")
    assert contents(tmp_path) == before


def test_a_bad_roster_is_refused_and_the_old_one_kept(kits, tmp_path):
    server, a, b = (kits(name).certificate_file for name in ["server", "a", "b"])
    second_server = new_kit(tmp_path / "s2", "server", ["hub"]).certificate_file
    second_a = new_kit(tmp_path / "a2", "a").certificate_file
    before = contents(tmp_path)
    for files, cause in [
        ([a, b], "server's certificate"),
        ([server, second_server, a], "same name"),
        ([server, b], "own current certificate"),
        ([server, second_a], "own current certificate"),
        ([server, a, tmp_path / "absent"], "Can't read"),
        ([server, a, tmp_path / "a2" / "kit.json"], "isn't a fedsocial certificate"),
    ]:
        with pytest.raises(InputError, match=cause):
            trust(kits("a").folder, files)
    assert contents(tmp_path) == before


def test_one_key_cannot_be_two_clients(kits):
    with pytest.raises(InputError, match="same key"):
        Roster([*kits("a").roster.parties.values(), certify(kits("a").key, "twin", ())])


def test_renewing_keeps_the_ledger_and_one_file_updates_the_other_sites(kits):
    old = kits("a")
    (old.folder / "ledger.json").write_text("spent")
    renewed = renew(old.folder)
    assert (old.folder / "ledger.json").read_text() == "spent"
    assert renewed.party.exchange_key != old.party.exchange_key
    assert kits("a").roster.fingerprint != kits("b").roster.fingerprint
    trust(kits("b").folder, [renewed.roster_file])
    assert kits("a").roster.fingerprint == kits("b").roster.fingerprint
    assert renew(kits("server").folder).roster.hosts == ("127.0.0.1",)
    assert renew(kits("server").folder, ["hub"]).roster.hosts == ("hub",)


@pytest.mark.parametrize("file", ["kit.json", "key.pem", "roster.pem"])
def test_a_truncated_or_missing_file_is_explained(kits, file):
    path = kits("a").folder / file
    whole = path.read_bytes()
    for length in random.Random(0).sample(range(len(whole) - 2), 10):
        path.write_bytes(whole[:length])
        with pytest.raises(FedsocialError):
            _ = kits("a").roster
    path.unlink()
    with pytest.raises(InputError):
        _ = kits("a").roster


@pytest.mark.parametrize(("clients", "keyholders"), [("a", "a"), ("cab", "abc"), ("jihgfedcba", "abcdefgh")])
def test_the_keyholders_are_the_first_eight_by_name_and_then_need_no_line_in_the_roster(tmp_path, clients, keyholders):
    roster = provision(["hub"], list(clients), tmp_path)
    assert roster.keyholders == tuple(keyholders)
    assert roster.pem.startswith(b"-----BEGIN")
    assert Roster(roster.parties.values(), keyholders).fingerprint == roster.fingerprint


def test_a_choice_of_keyholders_is_in_the_fingerprint_and_outlasts_copying_renewal_and_growth(tmp_path):
    roster = provision(["hub"], list("bcdefghijk"), tmp_path, "defghijk")
    assert roster.fingerprint != Roster(roster.parties.values()).fingerprint
    assert trust(tmp_path / "b", [tmp_path / "server/roster.pem"]).fingerprint == roster.fingerprint
    assert renew(tmp_path / "d").roster.keyholders == roster.keyholders
    assert new_kit(tmp_path / "a", "a", joining=tmp_path / "b/roster.pem").roster.keyholders == roster.keyholders
    for keyholders, cause in ("defghij", "needs 8 keyholders"), ("defghijz", "'z' isn't a client"):
        with pytest.raises(InputError, match=cause):
            Roster(roster.parties.values(), keyholders)


def test_a_roster_that_grows_past_eight_keeps_its_keyholders(tmp_path):
    roster = provision(["hub"], list("tuvwxyz"), tmp_path)
    for name, keyholders in ("s", "stuvwxyz"), ("a", "stuvwxyz"):
        roster = roster.grown([new_kit(tmp_path / name, name).party])
        assert roster.keyholders == tuple(keyholders)
