"""The film strips of a report, as a picture and as a PDF."""

from collections.abc import Mapping
from pathlib import Path

from stabletrain.evaluation.result import FIRST_LOOPS, Result
from stabletrain.report.formatting import unit_of
from stabletrain.report.pictures import data_url, film_sheet, step_sheet
from stabletrain.report.plots import sheet_figure
from stabletrain.report.sections import Section
from stabletrain.storage.outputs import publishing

STRIPS = "strips.png"


def write_strips(out: Path, results: Mapping[str, Result], loops: int = FIRST_LOOPS) -> list[Section]:
    """The first videos of each result, and how to read them. There is no section if no result has its videos."""
    first = next(iter(results.values()))
    unit, rows = unit_of(first).capitalize(), {"Recorded": first.recorded}
    rows |= {name: result.videos for name, result in results.items()}
    videos = {f"{unit} {n}: {name}": own[n] for n in range(loops) for name, own in rows.items() if n in own}
    if not videos:
        return []
    if first.is_replay:
        sheet, text = (
            step_sheet(videos, range(first.length + 1)),
            "Each model's row should show what the recording does.",
        )
    else:
        sheet, text = (
            film_sheet(videos, first.turn),
            "In a stable world, a row's last frame, at the far right, is like its first.",
        )
    image = sheet.image()
    with publishing(out / STRIPS) as partial:
        image.save(partial, "png")
    return [Section("Film strips", text, image=data_url(image), pdf=("strips", sheet_figure(sheet)))]
