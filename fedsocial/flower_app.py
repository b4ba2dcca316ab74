"""The apps for Flower's own runtime: `flwr run flower-app` on a SuperLink with SuperNodes."""

import logging
import shlex
import subprocess
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid
from pydantic import Field

from fedsocial.cli import log_to_standard_error
from fedsocial.runtimes.deployment import open_guard, open_site
from fedsocial.runtimes.server_process import open_federation
from fedsocial_client.federation.app import WITHOUT_DATA, answer, client_app, code_of
from fedsocial_client.federation.keeping import is_delivered
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.kits import Kit
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Refused
from fedsocial_common.settings.base import Settings, flag, refuse_unknown
from fedsocial_common.settings.data import DataFiles, PublicFiles
from fedsocial_common.settings.deployment import Expected, Limits, Pacing, Sharing, Waiting
from fedsocial_common.settings.training import Training
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.summary import in_words
from fedsocial_server.app import server_app

log = logging.getLogger("fedsocial")


class Folders(Settings):
    kit: Path = Field(description="this party's kit")
    out: Path = Field(description="its run folder")


class Data(Settings):
    data: str = Field(description="a file of ratings, plays or labels, or a built-in set's name")


RUN_GROUPS = (Folders, Training, PublicFiles, Pacing, Waiting)
_CLIENT_FLAGS = (Folders, DataFiles, Expected, Limits, Sharing)
_NODE_GROUPS = (Data, *_CLIENT_FLAGS)


def _serve(grid: Grid, context: Context) -> None:
    log_to_standard_error()
    try:
        _federate(grid, _given(context.run_config, "--run-config", *RUN_GROUPS))
    except FedsocialError as error:
        sys.tracebacklimit = 0  # only an exception marks the run as failed, and Flower logs it with its traceback
        raise error from None


def _federate(grid: Grid, given: Mapping[str, Any]) -> None:
    folders = Folders.pick(given)
    kit = Kit.open(folders.kit)
    with storage.exclusive(kit.folder), RunFolder(folders.out).held() as folder:
        federation = open_federation(kit, folder, given)
        log.info("Roster: %s", federation.roster)
        federation.run(grid)
        log.info("%s", in_words(federation.summary()))


def _respond(message: Message, context: Context) -> RecordDict:
    """A SuperNode would send an exception's text to the server, so the text goes to the SuperNode's log instead."""
    log_to_standard_error()
    try:
        return _answer_from_folder(message, _given(context.node_config, "--node-config", *_NODE_GROUPS))
    except Exception as error:
        _report(error)
        return Refused(code=code_of(error)).pack()


def _answer_from_folder(message: Message, given: Mapping[str, Any]) -> RecordDict:
    """Each message has a process of its own, so the site is read afresh from its files, kit and run folder."""
    folders, kind = Folders.pick(given), message.metadata.message_type
    kit, folder = Kit.open(folders.kit), RunFolder(folders.out)
    with storage.exclusive(kit.folder):
        if kind in WITHOUT_DATA:
            return WITHOUT_DATA[kind](open_guard(kit, given), message.content)
        # From delivery on, the folder is the personal stage's, and no answer writes to it.
        with nullcontext() if is_delivered(folder) else folder.held():
            site = open_site(kit, Data.pick(given).data, folder, given)
            content = answer(site, message)
    if site.failure is not None:
        _report(site.failure)
    elif kind == messages.FINISH and site.delivered:
        _start(_personal_stage(given))
    return content


def _personal_stage(given: Mapping[str, Any]) -> list[str]:
    """With the final model in its run folder, `fedsocial client` connects to nobody and only concludes."""
    words = ["client"]
    for group in _CLIENT_FLAGS:
        for name, value in group.pick(given).model_dump(mode="json", exclude_defaults=True, exclude={"scale"}).items():
            text = ",".join(value) if isinstance(value, list) else value
            words.append(flag(name) if value is True else f"{flag(name)}={text}")
    return [*words, "--", Data.pick(given).data]


def _start(words: list[str]) -> None:
    """In a process that outlives this one. Whether it fails, and how long it takes, must not show in the reply."""
    log.info("Starting the personal stage. If it is cut short, give: fedsocial %s", shlex.join(words))
    subprocess.Popen([sys.executable, "-m", "fedsocial", *words], stdin=subprocess.DEVNULL)


def _given(config: Mapping[str, Any], source: str, *groups: type[Settings]) -> dict[str, Any]:
    """Flower's values are scalars, so "" stands for a setting that wasn't given, and "1,5" for a scale."""
    given = {name.replace("-", "_"): value for name, value in config.items() if value != ""}
    refuse_unknown(given, *groups)
    if isinstance(given.get("scale"), str):
        given["scale"] = given["scale"].split(",")
    for group in groups:
        for name, field in group.model_fields.items():
            if field.is_required() and name not in given:
                raise InputError(f'{source} needs {name}="...": {field.description}.')
        group.pick(given)
    return given


def _report(error: Exception) -> None:
    log.error("Error: %s", error, exc_info=None if isinstance(error, FedsocialError) else error)


server = server_app(_serve)
client = client_app(_respond)
