"""The real hub as a process."""

import csv
import io
import urllib.request

from rig import IDLERWATCH, Daemon

AS_HUB = "import sys; from idlerwatch.cli import main; sys.argv[1] = 'hub'; main()"


class Hub(Daemon):
    """`idlerwatch hub` for the site `pit`, in a folder of its own."""

    def __init__(self, folder, broker, web="", mqtt=""):
        folder.mkdir(exist_ok=True)
        (folder / "hub.toml").write_text(
            f'site = "pit"\ndata_dir = "data"\n[mqtt]\nurl = "{broker.url}"\n{mqtt}\n'
            f'[web]\nlisten = "127.0.0.1:0"\n{web}\n'
        )
        super().__init__(folder / "hub.toml", command=[IDLERWATCH[0], "-c", AS_HUB])

    @property
    def url(self):
        return self.status()["dashboard"]

    def fetch(self, path, password=None):
        headers = {"Authorization": f"Bearer {password}"} if password else {}
        request = urllib.request.Request(self.url + path, headers=headers)
        with urllib.request.urlopen(request) as answer:
            return answer.read()

    def table(self, path):
        return list(csv.DictReader(io.StringIO(self.fetch(path).decode("utf-8-sig"))))
