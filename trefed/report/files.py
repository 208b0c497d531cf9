"""The files that a run leaves in its output folder."""

from pathlib import Path

from trefed.results.study import StudyResults


def write_results(results: StudyResults, folder: Path) -> Path:
    """Write results.json, replacing an earlier one only once the new one is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / "results.json.partial"
    partial.write_text(results.model_dump_json(indent=1, by_alias=True), encoding="utf-8")
    return partial.replace(folder / "results.json")
