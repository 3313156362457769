"""The examples, and the code in the README and the manual, run as they stand."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import autolik as al

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *(
        ROOT / "docs" / f"{name}.md"
        for name in ("groups", "planning", "inference", "checks", "likelihoods", "statuses", "saving", "architecture")
    ),
]

pytestmark = [pytest.mark.slow, pytest.mark.optimised, pytest.mark.filterwarnings("default::autolik.FitWarning")]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs_in_order(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name)
def test_an_example_runs_and_reports(script, capsys, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_the_reference_names_everything_public():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    public = [*al.__all__, *(name for kind in (al.Model, al.Fit) for name in dir(kind) if not name.startswith("_"))]
    assert [name for name in public if not re.search(rf"\b{name}\b", text)] == []
