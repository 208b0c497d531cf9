"""A relay: the SuperLink behind nginx, with a host that connects to it from elsewhere."""

import shutil

from deployment.rig import TREFED

from benchmarks.links import Link
from trefed.runtime import certificates
from trefed.runtime.local import LocalFederation
from trefed.runtime.processes import free_port
from trefed.runtime.roles import init_relay, write_project

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


def start_nginx(processes, hub):
    """Serve the nginx.conf in a folder."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {hub}/{kind};" for kind in kinds)
    (hub / "main.conf").write_text(
        f"daemon off; master_process off; pid {hub}/nginx.pid; error_log stderr; events {{}}"
        f"http {{ access_log {hub}/access.log; {temporary} include {hub}/nginx.conf; }}"
    )
    processes.start("nginx", NGINX, "-e", "stderr", "-c", hub / "main.conf")


class RelayedFederation(LocalFederation):
    """The host goes through `link` and a relay's nginx. Tests still reach the SuperLink itself."""

    link = None

    def start_all(self):
        hub, port = self.folders.project.with_name("relay"), free_port()
        init_relay(hub, f"127.0.0.1:{port}", self.port)
        for name in (certificates.CA, certificates.CERTIFICATE, certificates.KEY):
            shutil.copy(self.folders.coordinator / name, hub)
        write_project(hub / "project.toml", self.project)
        start_nginx(self, hub)
        self.link = Link(port)
        self.project.at(self.link.address).save(self.folders.host / "project.toml")
        super().start_all()

    def start_coordinator(self):
        project, home = self.folders.host / "project.toml", str(self.folders.host / "flwr")
        command = [*TREFED, "coordinator", f"--project={project}", "--relayed"]
        self.start("coordinator", *command, environment={"FLWR_HOME": home})

    def __exit__(self, *exception):
        super().__exit__(*exception)
        if self.link:
            self.link.close()
