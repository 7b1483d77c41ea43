"""The reference pages list everything that exists, and nothing that does not."""

import re

import pytest
import typer.main

from harness.rig import ROOT
from pixmill.cli import app
from pixmill.results.records import ERROR_CODES
from pixmill.settings import OTHER_NAMES, Settings

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def found(pattern, *globs):
    paths = [path for glob in globs for path in ROOT.glob(glob)]
    return {match for path in paths for match in re.findall(pattern, path.read_text(), re.M)}


def commands(group, words=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{words}{name} ")
        else:
            yield f"{words}{name}"


def test_every_setting():
    settings = {f"PIXMILL_{name.upper()}" for name in Settings.model_fields}
    assert found(r"`(PIXMILL_\w+)`", "docs/settings.md") >= settings | {"PIXMILL_CACHE"}
    named = found(
        r"\bPIXMILL_\w+", "README.md", "docs/*.md", "deploy/**/*.y*ml", "deploy/Dockerfile"
    )
    assert named <= settings | {f"PIXMILL_{name}" for name in OTHER_NAMES}


def test_every_command():
    page = (ROOT / "docs/commands.md").read_text()
    names = list(commands(typer.main.get_command(app)))
    assert "models use" in names
    assert [name for name in names if not re.search(f"`{name}[ `]", page)] == []


def test_every_metric():
    declared = found(r'"(pixmill_[a-z_]+)"', "workers/pixmill/*/*metrics.py")
    listed = found(r"`(pixmill_\w+)`", "docs/metrics.md")
    assert "pixmill_images" in declared
    assert {name.removesuffix("_total") for name in listed} == declared


def test_every_error_code():
    assert found(r"^\| `(\w+)` \|", "docs/guarantees.md") == set(ERROR_CODES)


def test_every_recording_rule_and_alert():
    rules = "deploy/monitoring/rules.yml"
    assert found(r"record: (\S+)", rules) == found(r"`(stage:\S+)`", "docs/metrics.md")
    alerts = found(r"alert: (\w+)", rules)
    assert alerts == found(r"^## (Pixmill\w+)$", "docs/runbook.md")
    assert found(r"runbook\.md#(\w+)", rules) == {name.lower() for name in alerts}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings]
