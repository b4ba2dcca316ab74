"""Kits: each party's own key and certificate, and the roster that all of them trust. There is no authority."""

from fedsocial_common.kits.changes import new_kit, provision, read_certificates, read_roster, renew, trust
from fedsocial_common.kits.kit import Kit
from fedsocial_common.kits.party import SERVER, Party
from fedsocial_common.kits.roster import Roster

__all__ = [
    "SERVER",
    "Kit",
    "Party",
    "Roster",
    "new_kit",
    "provision",
    "read_certificates",
    "read_roster",
    "renew",
    "trust",
]
