"""From folders to the page."""

import base64
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import jinja2

from fedsocial.experiments.report.audits import ATTACKS_FILE, audit_section
from fedsocial.experiments.report.content import Section, shown, versions
from fedsocial.experiments.report.glossary import terms_in
from fedsocial.experiments.report.poisoning import POISONING_FILE, poisoning_section
from fedsocial.experiments.report.runs import runs_section
from fedsocial.experiments.report.sweeps import sweep_section
from fedsocial.experiments.sweep.results import RESULTS
from fedsocial_common import durable
from fedsocial_common.errors import InputError
from fedsocial_common.store.run_folder import RunFolder

REPORT = "report.html"
_HEADINGS = {
    "learnt": "What the server can learn",
    "spent": "What was spent",
    "not_covered": "What isn't covered",
    "gained": "Who gained",
    "poisoning": "What a dishonest party can do",
}


def write_report(folders: Sequence[Path], out: Path) -> Path:
    """Sweeps and audits get a section each. Runs share one, which compares them. Returns the folder of the tables."""
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"--out {out}: name a file that ends in .html.")
    return _write(_sections(folders), out)


def write_folder_report(folder: Path) -> Path:
    """Write a sweep's or an audit's report into its folder, with each figure also as SVG. Returns the page's path."""
    [section] = _sections([folder])
    for picture in section.pictures:
        durable.write_bytes(folder / f"{picture.name}.svg", picture.svg)
    _write([section], folder / REPORT)
    return folder / REPORT


def _write(sections: Sequence[Section], out: Path) -> Path:
    """A table's file begins with its number on the page."""
    page, folder = _render(sections), out.with_name(f"{out.stem}-tables")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Can't make the folder {folder}: {error.strerror}. Choose another --out.") from error
    for number, table in enumerate((table for section in sections for table in section.tables), 1):
        durable.write_bytes(folder / f"{number}-{table.name}.csv", table.csv)
    durable.write_bytes(out, page)
    return folder


def _sections(folders: Sequence[Path]) -> list[Section]:
    runs, makers = [], list[tuple[list[Path], Callable[[], Section]]]()
    for folder in {folder.resolve(): folder for folder in folders}.values():
        if (folder / ATTACKS_FILE).is_file():
            makers.append(([folder], partial(audit_section, folder)))
        elif (folder / POISONING_FILE).is_file():
            makers.append(([folder], partial(poisoning_section, folder)))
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
    content = {"sections": sections, "findings": _findings(sections), "terms": terms_in(sections)}
    return environment.get_template(REPORT).render(content, versions=versions()).encode(errors="replace")


def _findings(sections: Sequence[Section]) -> dict[str, dict[str, list[str]]]:
    """Under each heading, each sentence once, with the titles of the sections that it holds for unless that is all."""
    found: dict[str, dict[str, list[str]]] = {}
    for name, heading in _HEADINGS.items():
        for section in sections:
            for sentence in dict.fromkeys(getattr(section.findings, name)):
                found.setdefault(heading, {}).setdefault(sentence, []).append(section.title)
    return {
        heading: {sentence: titles * (len(titles) < len(sections)) for sentence, titles in sentences.items()}
        for heading, sentences in found.items()
    }
