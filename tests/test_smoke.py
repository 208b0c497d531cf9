from support import estimates, fit, forget_between_rounds, rdata, split


def test_cold_sites_give_the_same_numbers(monkeypatch):
    sites = split(rdata("survival", "flchain"))
    options = {
        "method": "glm",
        "formula": "death ~ poly(age, 2) * sex + I(scale(kappa)^2) + site",
        "family": "binomial",
    }
    warm = fit(sites, **options)
    forget_between_rounds(monkeypatch)
    assert estimates(fit(sites, **options)) == estimates(warm)
