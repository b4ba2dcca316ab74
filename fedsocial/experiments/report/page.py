"""From folders to the page."""

import base64
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import jinja2

from fedsocial.experiments.report.audits import ATTACKS_FILE, audit_section
from fedsocial.experiments.report.content import Section, shown, versions
from fedsocial.experiments.report.runs import runs_section
from fedsocial.experiments.report.sweeps import sweep_section
from fedsocial.experiments.sweep.results import RESULTS
from fedsocial_common.errors import InputError
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder

REPORT = "report.html"


def write_report(folders: Sequence[Path], out: Path) -> None:
    """Sweeps and audits get a section each. Runs share one, which compares them."""
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"--out {out}: name a file that ends in .html.")
    page = _render(_sections(folders))
    out.parent.mkdir(parents=True, exist_ok=True)
    storage.write_bytes(out, page)


def write_folder_report(folder: Path) -> Path:
    """Write a sweep's or an audit's report into its folder, with each figure also as SVG. Returns the page's path."""
    [section] = _sections([folder])
    for picture in section.pictures:
        storage.write_bytes(folder / f"{picture.name}.svg", picture.svg)
    storage.write_bytes(folder / REPORT, _render([section]))
    return folder / REPORT


def _sections(folders: Sequence[Path]) -> list[Section]:
    runs, makers = [], list[tuple[list[Path], Callable[[], Section]]]()
    for folder in {folder.resolve(): folder for folder in folders}.values():
        if (folder / ATTACKS_FILE).is_file():
            makers.append(([folder], partial(audit_section, folder)))
        elif (folder / RESULTS).is_file():
            makers.append(([folder], partial(sweep_section, folder)))
        elif not RunFolder(folder).description.is_file():
            raise InputError(f"{folder} holds no finished run, sweep or audit. Give a folder that was named by --out.")
        elif not RunFolder(folder).summary.is_file():
            raise InputError(f"What {folder} holds isn't finished. Give the command that started it again.")
        else:
            runs.append(folder)
    if runs:
        makers.append((runs, partial(runs_section, runs)))
    return [_made(sources, make) for sources, make in makers]


def _made(sources: list[Path], make: Callable[[], Section]) -> Section:
    try:
        return make()
    except (LookupError, TypeError, ValueError) as error:
        where = " or ".join(map(str, sources))
        raise InputError(f"The results in {where} are damaged ({error!r}). Restore them, or run it again.") from error


def _render(sections: Sequence[Section]) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": shown, "base64": lambda content: base64.b64encode(content).decode()}
    return environment.get_template(REPORT).render(sections=sections, versions=versions()).encode(errors="replace")
