"""A home for the local stack, and the commands that a person types there."""

import json
import subprocess

import psutil

from harness.pictures import picture
from harness.rig import PIXMILL, outside_variables, run_pixmill


class Laptop:
    def __init__(self, home, **variables):
        self.home = home
        self.variables = outside_variables() | {"PIXMILL_HOME": str(home)} | variables

    def __call__(self, *arguments, stdin="", status=0, **variables):
        result = run_pixmill(self.variables | variables, *arguments, stdin=stdin)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    def json(self, *arguments, **variables):
        return json.loads(self(*arguments, "--json", **variables).stdout)

    def begin(self, *arguments):
        command = [*PIXMILL, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self.variables, **pipes)

    def processes(self):
        everyone = psutil.process_iter(["environ", "cmdline"])
        return [
            p for p in everyone if (p.info["environ"] or {}).get("PIXMILL_HOME") == str(self.home)
        ]

    def one_running(self, word):
        (process,) = [p for p in self.processes() if word in " ".join(p.info["cmdline"])]
        return process


def save_pictures(folder, count):
    folder.mkdir()
    for seed in range(count):
        (folder / f"{seed}.jpg").write_bytes(picture(seed))
    return folder
