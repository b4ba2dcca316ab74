import base64
import re
from xml.etree import ElementTree

import pytest

from tests.browser import page  # noqa: F401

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
    assert all(words in texts_of_figures(sweep / "report.html")[0] for words in ("alone", "exact sums", "ε"))
    assert "chance" in texts_of_figures(audit / "report.html")[0] and (sweep / "rmse-by-epsilon.svg").exists()

    fetched, dialogs = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator("h2").all_text_contents() == [f"Sweep: {sweep.name}", f"Audit: {audit.name}", "2 runs"]
    assert page.get_by_role("cell", name=HOSTILE, exact=True).is_visible()
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == 8 and min(widths) > 0
    assert "--vary epsilon=1,8" in page.locator("pre").first.inner_text()
    assert "torch" in page.locator("footer").inner_text()
    with page.expect_download() as download:
        page.get_by_role("link", name="SVG").first.click()
    assert download.value.path().read_bytes() == (sweep / "rmse-by-epsilon.svg").read_bytes()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not dialogs and [url for url in fetched if not url.startswith("data:")] == [page.url]
