"""A checker in a browser, on a real federation."""

import re

import pytest
from checked_sites import PASSWORD, command
from deployment.rig import PATIENCE, TREFED, in_background, wait_until
from playwright.sync_api import expect, sync_playwright
from probing import deal, glm, least_squares, people
from report.test_browser import CHROMIUM, OFFLINE
from support import close, estimates

from trefed.analyses import parse_study
from trefed.privacy.policy import Policy
from trefed.runtime.local import LocalFederation
from trefed.runtime.submit import Remote

ODD = "<img src=x onerror=window.ran=1><script>window.ran=1</script>\u202e"
PEOPLE = people(300).rename({"bmi": "<b>bmi"})

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """Two sites, the first of which has a checker and a console."""
    root = tmp_path_factory.mktemp("checked")
    files = {name: root / f"{name}.parquet" for name in ("s0", "s1")}
    for name, rows in deal(PEOPLE, 2).items():
        rows.write_parquet(files[name])
    with LocalFederation(root, files, Policy()) as federation:
        site, rules = federation.folders.sites["s0"], 'review = "semi-automated"\nsign_off = true'
        site.write_text(site.read_text().replace("[policy]", f"[policy]\n{rules}"))
        command("checkers", "add", "Ana", site, typed=PASSWORD)
        federation.start("console", *TREFED, "review", site, "--web", "--port=0")
        federation.start_all()
        said = federation.log("console")
        federation.console = wait_until(lambda: re.search(r"http://\S+", said.read_text()))[0]
        yield federation


@pytest.fixture
def page(federation):
    """Sign in, with the content security policy off so that escaping has to stand alone."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page, requests = browser.new_page(bypass_csp=True), []
        page.set_default_timeout(1000 * PATIENCE)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(federation.console)
        page.wait_for_function("document.activeElement.id == 'name'")
        for text, key in [("Ana", "Tab"), (PASSWORD, "Enter")]:
            page.keyboard.type(text)
            page.keyboard.press(key)
        page.wait_for_selector("text=Sign out")
        yield page
        assert all(url.startswith(federation.console) for url in requests)


def submit(federation, **analyses):
    study = parse_study({"analyses": analyses})
    return in_background(Remote(federation.folders.project).run_study, study)


def tab_to(page, words):
    """Move by keyboard alone to the link or control that has some words."""
    focused = "(e => e.labels?.[0]?.innerText ?? e.innerText)(document.activeElement)"
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate(focused).strip().startswith(words):
            return
    raise AssertionError(f"the keyboard does not reach {words}")


def open_next(page, federation, kind):
    wait_until(lambda: page.goto(federation.console) and page.get_by_text(kind).count())
    assert "Running" in page.inner_text("tbody")
    tab_to(page, kind)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.evaluate("window.ran") is None
    assert page.locator("script, [onerror], code b").count() == 0
    assert "\u202e" not in page.content()


def decide(page, choice, why):
    tab_to(page, "Skip to the decision")
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    while page.input_value(":checked[type=radio]") != choice:
        page.keyboard.press("ArrowDown")
    tab_to(page, "Reason")
    page.keyboard.type(why)
    tab_to(page, "Record my decision")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return page.inner_text("[role=status]")


def test_a_checker_rejects_one_study_approves_another_and_signs_off_its_results(federation, page):
    rejected = submit(federation, **{ODD: glm("income ~ `<b>bmi`", where="id == 77")})
    open_next(page, federation, "Study to approve")
    assert "id == 77 picks people by an exact value" in page.inner_text(".remarks")
    assert "<script>window.ran=1</script>" in page.inner_text(".analyses")
    assert decide(page, "reject", "it is aimed at one person") == "Item 1 is rejected."
    assert "rejected the study" in rejected.result(PATIENCE).analyses[ODD].error

    approved = submit(federation, main=glm("income ~ age"), **{ODD: glm("income ~ `<b>bmi`")})
    open_next(page, federation, "Study to approve")
    assert "Relates income to age" in page.inner_text(".analyses")
    assert decide(page, "approve", "as in the protocol") == "Item 2 is approved."
    for _ in range(2):
        open_next(page, federation, "Results to sign off")
        assert "150 people at this site" in page.inner_text(".of-site")
        assert "300" in page.inner_text(".statistics")
        expect(page.locator("img").first).not_to_have_js_property("naturalWidth", 0)
        assert not approved.done()
        decide(page, "exact" if page.inner_text("h1 code") == "main" else "blurred", "no finding")
    results = approved.result(PATIENCE)
    assert estimates(results["main"]) == close(least_squares(PEOPLE, "income", "age"))
    assert (results["main"].blurred, results[ODD].blurred) == (False, True)

    page.get_by_role("link", name="History").click()
    lines = page.locator("tbody tr")
    assert "1 passed exact, 1 passed blurred Ana" in " ".join(lines.first.inner_text().split())
    lines.last.get_by_role("link").click()
    assert "Ana rejected item 1 (study): it is aimed at one person" in page.inner_text(".decisions")
    assert "intact" in command("audit", federation.folders.sites["s0"], "--verify")
