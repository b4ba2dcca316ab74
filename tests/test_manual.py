"""The examples of docs/using.md run as they stand, and the docs' links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support import frames, run

ROOT = Path(__file__).parents[1]


@pytest.fixture
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ratings, friends = frames()
    tables = {"ratings": ratings, "friends": friends, "questions": ratings[:5], "more-ratings": ratings[:5]}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    return lambda language: "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/using.md").read_text(), re.S))


def test_the_python_examples_run(examples, capsys):
    exec(examples("python"), {})
    assert re.search(r"user\s+item\s+rank\s+score\n0\s+user-001", capsys.readouterr().out)


@pytest.mark.slow
def test_the_commands_run(examples):
    lines = examples("sh").splitlines()
    assert lines
    for line in lines:
        done = run(*shlex.split(line)[1:])
        assert done.returncode == 0, done.stderr


def test_links_lead_to_files_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                    page.name
                )
