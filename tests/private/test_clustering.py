import numpy as np
import polars as pl
import pytest
from neighbours import check_sensitivity
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from support import failure, fit, forget_between_rounds, run, split

from trefed.errors import StudyError

STUDY = {"variables": {"age": {"bounds": [0, 600]}, "bmi": {"bounds": [0, 200]}}}
MEANS, SDS = np.array([[40.0, 22], [60, 36], [80, 24]]), np.array([4, 1.5])


def people(rows):
    rng = np.random.default_rng(0)
    apart = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], rows)
    age, bmi = (MEANS[rng.choice(3, rows, p=[0.5, 0.3, 0.2])] + SDS * apart).T
    return pl.DataFrame({"age": age, "bmi": bmi, "id": np.arange(rows) // 3})


def options(method, epsilon, **more):
    return {"method": method, "columns": ["age", "bmi"], "privacy": {"epsilon": epsilon}} | more


def by_age(points, values):
    return np.array(values)[np.argsort(np.array(points)[:, 0])]


def test_kmeans_finds_the_pooled_clusters_and_their_number(tmp_path):
    frame = people(20_000)
    x = frame["age", "bmi"].to_numpy()
    results = run(split(frame), None, STUDY, **options("kmeans", 4, k=[2, 3], standardise=True))
    result, peer = results["main"], KMeans(3, init=MEANS / x.std(axis=0)).fit(x / x.std(axis=0))
    centres = peer.cluster_centers_ * x.std(axis=0)
    assert by_age(result.centres, result.centres) == pytest.approx(centres, abs=0.6)
    assert by_age(result.centres, result.sizes) == pytest.approx(np.bincount(peer.labels_), abs=150)
    assert result.inertia == pytest.approx(peer.inertia_, rel=0.25)
    results.save(tmp_path)
    assert "epsilon 4" in (tmp_path / "report.html").read_text()


def test_kmeans_from_given_centres_with_people_and_cold_sites(monkeypatch):
    forget_between_rounds(monkeypatch)
    frame, start = people(6000), [[45, 25], [58, 30], [70, 25], [500, 150]]
    study = STUDY | {"cohort": {"person": "id"}}
    given = options("kmeans", 1000, initial_centres=start, max_iterations=5)
    result = fit(split(frame, by="id"), None, study, **given)
    peer = KMeans(3, init=np.array(start[:3])).fit(frame["age", "bmi"].to_numpy())
    assert np.array(result.centres) == pytest.approx(peer.cluster_centers_, abs=0.15)
    assert result.inertia == pytest.approx(peer.inertia_, rel=0.05)
    assert result.iterations <= 5
    assert "Cluster 4 was removed" in result.summary()


@pytest.mark.parametrize("form", ["full", "diagonal", "tied", "spherical"])
def test_a_mixture_is_near_the_pooled_one(form):
    frame = people(9000)
    given = options("gaussian_mixture", 100, covariance=form, max_iterations=6)
    result = fit(split(frame), None, STUDY, **given, initial_means=(MEANS + 1).tolist())
    x = frame["age", "bmi"].to_numpy()
    peer = GaussianMixture(
        3, covariance_type=form.replace("diagonal", "diag"), means_init=MEANS, random_state=0
    ).fit(x)
    covariances = {
        "diagonal": lambda c: c[:, :, None] * np.eye(2),
        "spherical": lambda c: c[:, None, None] * np.eye(2),
        "tied": lambda c: np.tile(c, (3, 1, 1)),
    }.get(form, np.array)(peer.covariances_)
    assert np.array(result.means) == pytest.approx(peer.means_, abs=0.3)
    assert result.weights == pytest.approx(peer.weights_, abs=0.02)
    assert np.array(result.covariances) == pytest.approx(covariances, rel=0.15)
    assert result.log_likelihood / 9000 == pytest.approx(peer.score(x), abs=0.08)


def test_a_mixture_chooses_its_number_from_its_own_start(tmp_path):
    given = options("gaussian_mixture", 4, k=[2, 3, 4], max_iterations=8)
    results = run(split(people(20_000)), None, STUDY, **given)
    assert by_age(results["main"].means, results["main"].means) == pytest.approx(MEANS, abs=1)
    results.save(tmp_path)
    assert "within noise of the best" in (tmp_path / "report.html").read_text()


def test_components_that_noise_hides_are_not_given():
    given = options("gaussian_mixture", 1, k=20)
    assert "noise hid a component" in failure(split(people(1500)), None, STUDY, **given)


@pytest.mark.parametrize("name", ["restarts", "tolerance"])
def test_options_that_privacy_cannot_honour(name):
    with pytest.raises(StudyError, match=f"leave {name} out"):
        fit(split(people(30)), None, STUDY, **options("gaussian_mixture", 1, k=2, **{name: 2}))


@pytest.mark.parametrize(
    "more",
    [
        options("kmeans", 100),
        options("gaussian_mixture", 100),
        options("gaussian_mixture", 100, covariance="diagonal"),
    ],
    ids=["kmeans", "full", "diagonal"],
)
@pytest.mark.parametrize("cohort", [{}, {"person": "id"}], ids=["rows", "people"])
def test_no_one_moves_a_sum_by_more_than_its_sensitivity(more, cohort):
    more = more | {"k": 3, "max_iterations": 2}
    check_sensitivity(people(1800), STUDY | {"cohort": cohort}, more, neighbours=6)
