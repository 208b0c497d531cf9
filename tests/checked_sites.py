"""Sites with folders and desks, driven a round at a time, and their checkers' commands."""

import json
import tomllib

import tomli_w
from probing import Rounds
from typer.testing import CliRunner

from trefed.cli import app
from trefed.privacy import checkers
from trefed.privacy.policy import Policy
from trefed.runtime.checking import Checking
from trefed.runtime.embedded import EmbeddedGrid
from trefed.runtime.folders import write_federation
from trefed.runtime.site_file import SiteSettings, load_site
from trefed.site.run import SiteRun

PASSWORD = "correct horse battery"


def command(*arguments, typed=None):
    words = list(map(str, arguments))
    return CliRunner().invoke(app, words, input=typed, catch_exceptions=False).stdout


class CheckedSites:
    """Only the first site, `path`, has the `policy`. The rest have `others`."""

    def __init__(self, root, monkeypatch, frames, others=None, more="", **policy):
        monkeypatch.setattr(SiteRun, "researcher", "analyst")
        monkeypatch.setattr(checkers, "_COST", 10)
        files = {name: root / f"{name}.parquet" for name in frames}
        for name, file in files.items():
            frames[name].write_parquet(file)
        made = write_federation(root / "sites", files, Policy(**others or {}), signed=False)
        self.paths = list(made.sites.values())
        self.path, self.grid = self.paths[0], None
        settings = tomllib.loads(self.path.read_text()) | {"policy": policy}
        self.path.write_text(tomli_w.dumps(settings) + more)
        self.restart()

    def restart(self):
        self.close()
        self.grid = EmbeddedGrid(map(load_site, self.paths))
        self.site = next(iter(self.grid.sites.values()))

    def close(self):
        if self.grid:
            self.grid.close()

    def start(self, setting=None, **analyses):
        return Rounds(self.grid, setting, **analyses).until_held()

    def add_checkers(self, *names):
        for name in names:
            command("checkers", "add", name, self.path, typed=PASSWORD)

    def checking(self, position=0):
        return Checking(self.paths[position], SiteSettings.load(self.paths[position]))

    def waiting(self, position=0):
        checking = self.checking(position)
        return {one.number: checking.desk.item(one.number)[0] for one in checking.queue().waiting}

    def decide(self, *flags, by="ana", position=0, number=None, password=PASSWORD):
        """Decide the oldest item, at the command line."""
        number = number or min(self.waiting(position))
        words = self.paths[position], number, *flags, "--by", by, "--why", f"{by}'s reason"
        return command("review", *words, typed=password)

    def log(self):
        return json.loads(command("audit", self.path, "--format=json"))
