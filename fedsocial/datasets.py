"""Public data sets by name, fetched from their publishers on request, checked and cached."""

import logging
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fedsocial_common import durable
from fedsocial_common.errors import FedsocialError, InputError

log = logging.getLogger("fedsocial")

Task = Literal["rating", "ranking"]


@dataclass(frozen=True)
class Dataset:
    """`data`, `friends` and `item_names` are members of the zip archive at `url`."""

    description: str
    credit: str
    terms: str
    task: Task
    url: str
    sha256: str
    data: str
    friends: str
    item_names: str | None = None


@dataclass(frozen=True)
class Fetched:
    data: Path
    friends: Path | None
    item_names: Path | None
    task: Task


DATASETS = {
    "filmtrust": Dataset(
        description="35,497 ratings of 2,071 films by 1,508 users, from 0.5 to 4, and 1,853 trust links",
        credit="Guo, Zhang and Yorke-Smith, A Novel Bayesian Similarity Measure for Recommender Systems, IJCAI 2013",
        terms="Offered for research; the publisher asks that you cite the paper",
        task="rating",
        url="https://guoguibing.github.io/librec/datasets/filmtrust.zip",
        sha256="de4a55cb4ae26f663d88e9ad1ba1fae2d0d6d7a7499e37dc5245bab470c2d13c",
        data="ratings.txt",
        friends="trust.txt",
    ),
    "lastfm": Dataset(
        description="92,834 play counts of 17,632 artists by 1,892 users, and 12,717 friendships",
        credit="Last.fm (https://www.last.fm); Cantador, Brusilovsky and Kuflik, HetRec workshop, RecSys 2011",
        terms="Non-commercial use only; for any other, ask Last.fm",
        task="ranking",
        url="https://files.grouplens.org/datasets/hetrec2011/hetrec2011-lastfm-2k.zip",
        sha256="6738f48195667ff03caaab4d32ca9a3133d8cc026b7c3cdaf6ce1010e913c59c",
        data="user_artists.dat",
        friends="user_friends.dat",
        item_names="artists.dat",
    ),
}


def fetch(name: str) -> Fetched:
    """The files of a built-in set. Nothing is downloaded if the cache holds the right archive."""
    import pooch  # slow to import, and most runs don't need it

    if name not in DATASETS:
        raise InputError(f"There is no built-in data set named {name!r}. There are {', '.join(DATASETS)}.")
    dataset = DATASETS[name]
    log.info("%s: %s.\nCredit: %s.\nTerms: %s.", name, dataset.description, dataset.credit, dataset.terms)
    folder = Path(os.environ.get("FEDSOCIAL_CACHE") or pooch.os_cache("fedsocial")) / name
    archive = folder / dataset.url.rpartition("/")[2]
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        if not archive.exists() or pooch.file_hash(archive) != dataset.sha256:
            log.info("Downloading %s", dataset.url)
        pooch.retrieve(dataset.url, f"sha256:{dataset.sha256}", archive.name, folder)
    except (OSError, ValueError) as error:
        cause = "its checksum differs" if type(error) is ValueError else str(error)
        raise FedsocialError(
            f"Can't fetch {name} from {dataset.url}: {cause}. Get that file another way and put it at {archive}. "
            f"Its SHA-256 must be {dataset.sha256}."
        ) from error
    item_names = _unpacked(archive, dataset.item_names) if dataset.item_names else None
    return Fetched(_unpacked(archive, dataset.data), _unpacked(archive, dataset.friends), item_names, dataset.task)


def _unpacked(archive: Path, member: str) -> Path:
    """A member of the checked archive, written again if the copy beside it was changed."""
    path = archive.with_name(member)
    with zipfile.ZipFile(archive) as members:
        content = members.read(member)
    if not path.exists() or path.read_bytes() != content:
        durable.write_bytes(path, content)
    return path
