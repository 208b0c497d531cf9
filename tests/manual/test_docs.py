"""The manual's examples, run as a reader would run them."""

import os
import re
import shutil
import signal
import subprocess
import sysconfig
import tomllib
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from checked_sites import PASSWORD
from deployment.rig import in_background, wait_until
from support import close, errors, estimates, r_figures

import trefed
from trefed.analyses import parse_study
from trefed.options.study import Setting, Study
from trefed.polling import polls
from trefed.privacy.policy import Policy
from trefed.runtime.processes import free_port

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", CHECKOUT / "simulations/README.md", *CHECKOUT.glob("docs/**/*.md")]
BLOCK = re.compile(r"(<!-- not run by the tests -->\n)?^```(\w*)\n(.*?)^```$", re.M | re.S)
PATIENCE = 900

each_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)


def blocks(page):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, text) for skipped, language, text in found if not skipped]


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


@each_page
def test_toml_blocks_are_valid(page):
    for tables in (tomllib.loads(text) for language, text in blocks(page) if language == "toml"):
        if "analyses" in tables:
            parse_study(tables)
        elif tables.keys() <= Study.model_fields.keys():
            Setting.checked(tables, page.name)
        elif "policy" in tables:
            Policy.checked(tables["policy"], page.name)


@each_page
def test_relative_links_resolve(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    readme = (CHECKOUT / "README.md").read_text(encoding="utf-8")
    names = [page.relative_to(CHECKOUT).as_posix() for page in PAGES[1:]]
    assert [name for name in names if f"({name})" not in readme] == []


@pytest.mark.parametrize(
    ("page", "printed"), [("README.md", "health[T.poor]"), ("docs/python.md", "odds ratio")]
)
def test_python_blocks_run(page, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "".join(text for language, text in blocks(CHECKOUT / page) if language == "python")
    exec(compile(code, page, "exec"), {})
    assert printed in capsys.readouterr().out


def tutorial_script(ports):
    """Return the tutorial as one script. A block that is not shell names the file to save it in."""
    steps = [
        text if language == "sh" else f"cat > {text.split()[1]} <<'END'\n{text}END\n"
        for language, text in blocks(CHECKOUT / "docs/tutorial.md")
    ]
    return re.sub("|".join(ports), lambda port: str(ports[port[0]]), "".join(steps))


def approve_in_the_console(port):
    """Do what the tutorial asks of its reader in a browser."""
    url = f"http://127.0.0.1:{port}"
    with httpx.Client(
        base_url=url, headers={"Origin": url}, timeout=60, trust_env=False
    ) as console:
        for _ in polls(PATIENCE):
            with suppress(httpx.TransportError):
                console.post("/sign-in", data={"name": "checker", "password": PASSWORD})
                break
        page = wait_until(lambda: (item := console.get("/items/1")).is_success and item.text)
        form = dict(re.findall(r'"hidden" name="(\w+)" value="(.*?)"', page))
        console.post("/items/1", data=form | {"choice": "standing", "days": 90, "why": "agreed"})


@pytest.mark.skipif(not shutil.which("nginx", path=f"{os.defpath}:/usr/sbin"), reason="no nginx")
def test_the_tutorial_gives_rs_answers_simulated_and_deployed(tmp_path):
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    log, consoles = tmp_path / "tutorial.log", ("18401", "18402", "18403")
    ports = {port: free_port() for port in ("18443", "18000", *consoles)}
    with log.open("w") as output:
        reader = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", tutorial_script(ports) + "wait"],
            cwd=tmp_path,
            env={**os.environ, "PATH": path},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        for port in consoles:
            in_background(approve_in_the_console, ports[port])
        reader.communicate(f"{PASSWORD}\n".encode(), PATIENCE)
        assert reader.returncode == 0, log.read_text()[-3000:]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(reader.pid, signal.SIGKILL)

    rehearsed, real = (trefed.load(tmp_path / f / "results.json") for f in ("rehearsal", "results"))
    assert (rehearsed.simulated, real.simulated) == (True, False)
    assert rehearsed.provenance.study_hash == real.provenance.study_hash
    assert real.provenance.study_hash in (tmp_path / "results/report.html").read_text()
    assert estimates(real["main"])[0] == close(r_figures("examples")["tutorial"])
    for name in ("who_is_treated", "main", "node_positive", "receptors"):
        assert estimates(real[name]) == close(estimates(rehearsed[name]))
        assert errors(real[name]) == close(errors(rehearsed[name]))
