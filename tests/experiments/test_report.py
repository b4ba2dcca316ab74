import base64
import json
import re
from xml.etree import ElementTree

import pandas as pd
import pytest
from scipy.stats import ttest_rel

import fedsocial as api
from fedsocial.experiments.report import write_report
from fedsocial.experiments.report.audits import finding
from tests.browser import page  # noqa: F401
from tests.support import frames, small_ratings

HOSTILE = "<img src=x onerror=alert(1)> $\\a$ & \"'"


def texts_of_figures(path):
    found = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', path.read_text())
    return [" ".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in found]


@pytest.fixture
def folders(fedsocial, files, tmp_path):
    made = [tmp_path / HOSTILE, tmp_path / "exact"]
    for folder, mode in zip(made, ("private", "secure"), strict=True):
        assert fedsocial("simulate", *files, "--privacy", mode, "--out", folder)[0] == 0
    return made


def test_runs_get_a_curve_or_a_budget_plan_as_their_mode_allows_and_names_stay_text(fedsocial, folders, tmp_path):
    folders[0] = folders[0].rename(tmp_path / "<b>$\\a$")  # short enough to stand whole in a figure
    assert fedsocial("report", *folders, "--out", tmp_path / "new" / "page.html")[0] == 0
    curves, plans = texts_of_figures(tmp_path / "new" / "page.html")
    assert "training loss" in curves and "exact" in curves and "<b>" not in curves
    assert "gradients" in plans and "<b>$\\a$" in plans and "exact" not in plans
    html = (tmp_path / "new" / "page.html").read_text()
    assert "&lt;b&gt;" in html and "<b>" not in html and not re.search(r"https?:|<script", html)


def test_the_papers_curve_is_called_what_it_is(fedsocial, files, tmp_path):
    assert fedsocial("simulate", *files, "--privacy", "paper", "--out", tmp_path / "run")[0] == 0
    assert fedsocial("report", tmp_path / "run", "--out", tmp_path / "page.html")[0] == 0
    [curve] = texts_of_figures(tmp_path / "page.html")
    assert "held-out RMSE" in curve


def test_what_cannot_be_reported_is_refused(fedsocial, folders, tmp_path):
    def refusal(folder, out="page.html"):
        status, _, said = fedsocial("report", folder, "--out", tmp_path / out)
        assert status and not (tmp_path / "page.html").exists()
        return said

    assert "holds no finished run" in refusal(tmp_path / "absent")
    assert "ends in .html" in refusal(folders[1], out="exact/summary.json")
    for damaged in ("{", '{"format": 1}', '{"format": 1, "privacy": 3, "test": 3}'):
        (folders[1] / "summary.json").write_text(damaged)
        assert "damaged" in refusal(folders[1])
    (folders[1] / "summary.json").unlink()
    assert "isn't finished" in refusal(folders[1])


@pytest.mark.slow
def test_in_a_browser_the_page_shows_everything_and_fetches_nothing(fedsocial, files, folders, tmp_path, page):  # noqa: F811
    sweep, audit = tmp_path / f"sweep {HOSTILE}", tmp_path / f"audit {HOSTILE}"
    assert fedsocial("sweep", *files, "--vary", "epsilon=1,8", "--repeats", 2, "--out", sweep)[0] == 0
    assert fedsocial("audit", *files, "--targets", 3, "--repeats", 1, "--out", audit)[0] == 0
    assert fedsocial("report", sweep, audit, *folders, "--out", tmp_path / "page.html")[0] == 0
    assert all(
        words in texts_of_figures(sweep / "report.html")[0] for words in ("alone", "exact sums", "ε", "95% interval")
    )
    assert "chance" in texts_of_figures(audit / "report.html")[0] and (sweep / "rmse-by-epsilon.svg").exists()

    fetched, dialogs = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator("h2").all_text_contents() == [
        "Findings",
        f"Sweep: {sweep.name}",
        f"Audit: {audit.name}",
        "2 runs",
        "Terms",
    ]
    assert page.get_by_role("cell", name=HOSTILE, exact=True).first.is_visible()
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) >= 8 and min(widths) > 0
    assert "--vary epsilon=1,8" in page.locator("pre").first.inner_text()
    assert "torch" in page.locator("footer").inner_text()
    with page.expect_download() as download:
        page.get_by_role("link", name="SVG").first.click()
    assert download.value.path().read_bytes() == (sweep / "rmse-by-epsilon.svg").read_bytes()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not dialogs and [url for url in fetched if not url.startswith("data:")] == [page.url]


def findings(path):
    html = path.read_text()
    return re.sub(r"<[^>]+>", " ", html[html.index('id="findings"') : html.index('id="section-1"')])


def test_the_page_opens_on_findings_in_words_that_it_defines(fedsocial, folders, tmp_path):
    assert fedsocial("report", *folders, "--out", tmp_path / "page.html")[0] == 0
    said, html = findings(tmp_path / "page.html"), (tmp_path / "page.html").read_text()
    assert re.search(r"server can learn.*What was spent.*What isn.*t covered.*Who gained", said, re.S)
    for words in ("“exact”: The server saw exact sums", "“exact”: There is no ε", "“exact” comes with no guarantee"):
        assert words in said
    assert "The catalogue and the scale came from" in said and "have no paired test" in said
    assert all(f"<dt>{term}</dt>" in html for term in ("private", "secure", "ε", "δ", "ρ", "RMSE", "alone"))
    table = pd.read_csv(tmp_path / "page-tables" / "1-accuracy.csv")
    summary = json.loads((folders[1] / "summary.json").read_text())
    assert list(table["ε spent"]) == ["3.95", "no guarantee"] and table.RMSE[1] == round(summary["test"]["rmse"], 4)


def test_two_runs_are_compared_by_a_paired_t_test_over_the_users(tmp_path):
    likes = frames(small_ratings(users=50))[0].drop(columns="rating")
    test = likes[likes.groupby("user").cumcount() % 4 == 1]
    given = {"task": "ranking", "k": 5, "privacy": "secure", "sizes": "zipf"}
    runs = [
        api.simulate(likes.drop(test.index), test=test, model=model, clients=clients, out=tmp_path / model, **given)
        for model, clients in (("popularity", 2), ("ease", 3))
    ]
    write_report([run.folder for run in runs], tmp_path / "page.html")
    lists = (run.recommend(test.user.unique(), k=5).merge(test.assign(hit=1), how="left") for run in runs)
    first, second = (each.hit.groupby(each.user).sum() / test.groupby("user").size() for each in lists)
    expected = ttest_rel(second, first)
    row = pd.read_csv(tmp_path / "page-tables" / "2-paired-test.csv").set_index("metric").loc["recall@5"]
    assert float(row.p) == pytest.approx(expected.pvalue, rel=0.05)
    assert row["95% interval"] == "{:+.1%} to {:+.1%}".format(*expected.confidence_interval() / first.mean())
    assert len(pd.read_csv(tmp_path / "page-tables" / "3-by-size.csv")) == 2 + 3
    assert "On the smallest sites" in findings(tmp_path / "page.html")


def test_a_run_that_gains_nothing_says_so_and_an_update_drops_its_users_scores(tmp_path):
    ratings = frames(small_ratings(users=40))[0]
    run = api.simulate(ratings, test=0.2, clients=2, epsilon=0.01, rounds=1, seed=0, out=tmp_path / "run")
    write_report([run.folder], tmp_path / "page.html")
    assert all(
        "next to nothing" in said and "--vary epsilon=" in said
        for said in (repr(run), findings(tmp_path / "page.html"))
    )
    assert (run.folder / "user-scores.safetensors").exists()
    run.update(ratings[ratings.user != "user-001"], replace=True)
    assert not (run.folder / "user-scores.safetensors").exists() and not run.summary["by_activity"]


@pytest.mark.parametrize(("margin", "expected"), [(0.009, "no leak shown"), (0.005, "leak"), (None, "too few trials")])
def test_a_score_is_called_a_leak_only_if_its_interval_lies_past_chance(margin, expected):
    assert finding({"score": 0.506, "chance": 0.5, "margin": margin}) == expected
