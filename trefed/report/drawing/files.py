"""From figures to their files. Run as a module, this serves one request from a `Painter`."""

import pickle
import sys
from collections.abc import Sequence

from trefed.report.drawing.charts import draw_chart
from trefed.report.drawing.flow import draw_flow
from trefed.report.drawing.rows import draw_bars, draw_dots, draw_forest
from trefed.report.drawing.sheet import Sheet, house_style
from trefed.results.figures import Bars, Chart, Dots, Figure, Flow, Forest, Row


def sheet_of(figure: Figure) -> Sheet:
    """Draw a figure. Call this in the `house_style`."""
    match figure:
        case Chart():
            return draw_chart(figure)
        case Forest():
            return draw_forest(figure)
        case Dots():
            return draw_dots(figure)
        case Bars():
            return draw_bars(figure)
        case Flow():
            return draw_flow(figure)


def files_of(
    figures: Sequence[Figure], formats: Sequence[str], stamp: str = ""
) -> list[dict[str, bytes]]:
    """Return each figure by its format: as SVG, and unless it is minor in `formats` too."""
    files = []
    with house_style():
        for figure in figures:
            sheet = sheet_of(figure)
            if stamp:
                sheet.stamp(stamp)
            wanted = ["svg"] if figure.minor else dict.fromkeys(["svg", *formats])
            files.append({file_format: sheet.saved(file_format) for file_format in wanted})
    return files


if __name__ == "__main__":
    # The first figure loads the fonts and the writers, so draw one while the study runs.
    files_of([Forest("", "", "Ratio", [Row("a", 1.0)], ratios=True)], ["pdf"])
    if request := sys.stdin.buffer.read():
        pickle.dump(files_of(*pickle.loads(request)), sys.stdout.buffer)
