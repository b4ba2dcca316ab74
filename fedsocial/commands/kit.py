import argparse
from pathlib import Path

from fedsocial.commands import flags
from fedsocial_common.settings.deployment import Limits

_ACTIONS = {
    "new": "make this site's own key and certificate",
    "trust": "set the roster: every party's certificate, with this kit's own",
    "renew": "replace the key and certificate, and keep the ledger",
    "show": "print the roster, its fingerprint, and what a client has spent and has left",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choices = parser.add_subparsers(title="actions", metavar="ACTION", dest="action", required=True)
    new, trust, renew, show = actions = [
        choices.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.", allow_abbrev=False)
        for name, purpose in _ACTIONS.items()
    ]
    for action in actions:
        action.add_argument("kit", type=Path, metavar="KIT", help="the kit's folder")
    new.add_argument("--name", default="server", help="a client's name; leave it out for the server")
    for action in new, renew:
        action.add_argument("--host", metavar="NAME|IP,...", help="for the server: how the clients will reach it")
    trust.add_argument("certificates", type=Path, nargs="+", metavar="FILE", help="a certificate.pem or a roster.pem")
    flags.add_settings(show, Limits)


def run(arguments: argparse.Namespace) -> None:
    from fedsocial_client.privacy.ledger import Ledger
    from fedsocial_common import kits
    from fedsocial_common.errors import InputError
    from fedsocial_common.store import storage

    folder, action = arguments.kit, arguments.action
    hosts = arguments.host.split(",") if getattr(arguments, "host", None) else []
    if action == "new":
        if arguments.name == kits.SERVER and not hosts:
            raise InputError("Give a client's kit its --name, or the server's kit its --host.")
        kits.new_kit(folder, arguments.name, hosts)
    elif action == "trust":
        kits.trust(folder, arguments.certificates)
    elif action == "renew":
        with storage.exclusive(kits.Kit.open(folder).folder):
            kits.renew(folder, hosts)
    kit = kits.Kit.open(folder)
    print(kit.describe())
    if action == "renew" and kit.roster_file.exists():
        print(f"Every other site must now give {kit.roster_file} to `fedsocial kit trust`.")
    if action == "show" and not kit.is_server:
        print(Ledger.open(folder).describe(Limits.pick(flags.given_settings(arguments))))
