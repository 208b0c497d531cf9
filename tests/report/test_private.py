from support import rdata, split

import trefed
from trefed.report.methods_text import methods_paragraphs

SURVIVAL = "Surv(futime, death) ~ sex"
VARIABLES = {
    "age": {"bounds": [50, 101]},
    "futime": {"bounds": [0, 5500]},
    "death": {"bounds": [0, 1]},
    "sex": {"levels": ["F", "M"]},
}
ANALYSES = {
    "describe": {"columns": ["age"], "by": "sex"},
    "cox": {"formula": SURVIVAL},
    "survival_curves": {"formula": SURVIVAL, "times": [2000, 4000]},
    "kmeans": {"columns": ["age", "futime"], "k": [2, 3]},
    "gaussian_mixture": {"columns": ["age", "futime"], "k": [1, 2]},
}


def test_private_results_are_reported_with_what_they_spent(tmp_path):
    analyses = {
        method: {"method": method, "privacy": {"epsilon": 4, "delta": 1e-7}, **options}
        for method, options in ANALYSES.items()
    }
    with trefed.simulate(split(rdata("survival", "flchain")), variables=VARIABLES) as fed:
        results = fed.run({"analyses": analyses})
    assert results.ok, results
    report = results.save(tmp_path).read_text(encoding="utf-8")
    assert "At most ε = 20 and δ = 5e-07" in report
    _, described = methods_paragraphs(results)
    assert described.count("was differentially private (ε = 4, δ = 1e-07") == len(ANALYSES)
    assert "within random blocks" in described
