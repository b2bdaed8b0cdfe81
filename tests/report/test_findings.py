"""Reports draw the findings of any method."""

from pathlib import Path

import pytest
from support import ROOT

from stabletrain import UserError
from stabletrain.config.schema import Config
from stabletrain.evaluation.result import Result
from stabletrain.report.plots import finding_figures
from stabletrain.report.run_page import write_run_report

FINDING = {
    "title": "<Gates>",
    "text": "How far each gate opens.",
    "rows": ["near", "$far"],
    "columns": ["a", "b", "c"],
    "x_label": "layer",
    "y_label": "depth",
    "values": [[0.5, -2, None], [1, 0, 1]],
}


@pytest.fixture
def result():
    return Result.read(ROOT / "tests/fixtures/format1/run")


def test_a_heat_map_shows_its_values_under_their_names(result):
    result.add_findings({"gates": FINDING, "count": 3})
    figures = finding_figures(result)
    assert list(figures) == ["inverse_similarity", "gates"]
    axes = figures["gates"].axes[0]
    assert axes.images[0].get_array().tolist() == FINDING["values"]
    assert axes.images[0].get_clim() == (-2, 2)
    assert [label.get_text() for label in axes.get_xticklabels()] == FINDING["columns"]
    assert figures["inverse_similarity"].axes[0].images[0].get_clim() == (-1, 1)


@pytest.mark.plots
def test_it_is_in_the_report_and_its_key_names_no_other_folder(result, tmp_path):
    del result.record["inverse_similarity"]
    result.add_findings({"../gates": FINDING})
    write_run_report(tmp_path, Config(), {"Run": result}, [], [])
    assert "<h2>&lt;Gates&gt;</h2>" in Path(tmp_path / "report.html").read_text()
    assert (tmp_path / "finding-..%2Fgates.pdf").is_file()


@pytest.mark.parametrize("values", [[[1, 2, 3]], [[1, 2, 3], [4, 5]], []])
def test_values_that_do_not_fit_their_names_are_refused(result, values):
    with pytest.raises(UserError, match="gates names 2 rows and 3 columns"):
        result.add_findings({"gates": FINDING | {"values": values}})
