"""What a network saves, and what it says of bad input."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import support
from neural_support import cohort, network
from safetensors import safe_open

import trefed
from trefed.analyses import parse_options
from trefed.errors import StudyError

FRAME = cohort(600)
SITES = support.split(FRAME)


def test_the_safetensors_file_alone_predicts_from_raw_rows(tmp_path):
    fit = network(SITES, hidden=[6, 6], activation="tanh", residual=True, rounds=3)
    (tmp_path / "model").write_bytes(fit.files()[".safetensors"])
    with safe_open(tmp_path / "model", "numpy") as file:
        about = json.loads(file.metadata()["trefed"])
        layers = [
            [file.get_tensor(f"linear.{k}.{p}") for p in ("weight", "bias")] for k in range(3)
        ]
    assert (about["format"], about["levels"]) == (1, {"group": ["p", "q", "r"]})
    raw = FRAME.with_columns(**{f"group[T.{g}]": pl.col("group") == g for g in "qr"})
    x = np.array(
        [(raw[k].cast(float) - s["centre"]) / s["scale"] for k, s in about["inputs"].items()]
    ).T
    assert x.mean(axis=0) == pytest.approx(0, abs=1e-9)
    assert x.std(axis=0, ddof=1) == pytest.approx(1)
    x = np.tanh(x @ layers[0][0].T + layers[0][1])
    x += np.tanh(x @ layers[1][0].T + layers[1][1])
    margins = (x @ layers[2][0].T + layers[2][1])[:, 0]
    expected = about["outcome"]["centre"] + about["outcome"]["scale"] * margins
    assert fit.predict(FRAME) == pytest.approx(expected)


def test_a_saved_result_predicts_the_same_and_leaves_gaps_for_missing_values(tmp_path):
    fit = network(SITES, "ill", formula="ill ~ poly(age, 2) + group", rounds=2, dropout=0.3)
    fit.save(tmp_path / "fit.json")
    loaded = trefed.load(tmp_path / "fit.json")
    new = pl.DataFrame({"age": [50.0, None, 70.0], "group": ["q", "p", "r"]})
    assert np.isnan(loaded.predict(new)).tolist() == [False, True, False]
    assert loaded.predict(new)[::2].tolist() == fit.predict(new)[::2].tolist()
    assert np.isnan(fit.predict(new[1])).all()
    wild, wilder = fit.predict(pl.DataFrame({"age": [1e4, 1e9], "group": ["q", "q"]}))
    assert wild == pytest.approx(wilder)
    assert "estimate" in fit.summary()
    assert list(fit.module().state_dict()) == list(fit.tensors())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": "mine", "hidden": [3]}, "own architecture, so leave out hidden"),
        ({"module": "os:system"}, "module: String should match"),
        ({"module": "mine", "module_arguments": {"path": "/data"}}, "module_arguments.path"),
        ({"module_arguments": {"width": 3}}, "there is no module"),
        ({"hidden": [8, 4], "residual": True}, "all of one width"),
        ({"hidden": [], "dropout": 0.1}, "no hidden layers, so leave out dropout"),
        ({"hidden": [0]}, "hidden.0: it must be greater"),
        ({"server_optimiser": "sgd", "server_momentum": 0.5}, "has no momentum"),
        ({"proximal": 100}, "would overshoot"),
        ({"family": "poisson"}, "family must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(StudyError, match=message):
        parse_options({"method": "neural_network", "formula": "y ~ x", **options}, "main")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": [8000, 8000]}, "the limit is 20,000,000"),
        ({"module": "absent"}, "no installed package offers the module 'absent'"),
        ({"module": "misshapen"}, "must return the shape (rows, 1)"),
        ({"module": "normed", "module_arguments": {"depth": 2}}, "raised TypeError"),
        ({"batch_size": 1, "local_steps": 2}, "the rows of one round (see `batch_size`)"),
        ({"policy": {"ingress": ["statistics"]}}, "'network' (the ingress rule)"),
        ({"policy": {"methods": ["glm"]}}, "does not list the method 'neural_network'"),
        (
            {"hidden": [32] * 12, "server_learning_rate": 10, "learning_rate": 10},
            "lower learning_rate",
        ),
    ],
)
def test_failures_name_their_cause(modules, options, message):
    assert message in network(SITES, run=support.failure, rounds=20, **options)


def test_a_site_without_pytorch_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    error = network(SITES, run=support.failure)
    assert error.startswith("sites s0, s1, s2: ")
    assert "pip install 'trefed[neural]'" in error


def test_planning_and_starting_a_perceptron_need_no_pytorch():
    script = """if True:
        import sys
        from trefed.analyses import parse_study, strategies_for
        study = parse_study({"analyses": {"a": {"method": "neural_network", "formula": "y ~ x"}}})
        assert strategies_for(study)["a"].starting_weights().trainable == 128 + 4160 + 65
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)
