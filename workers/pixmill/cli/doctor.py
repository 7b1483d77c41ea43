"""`pixmill doctor`."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from pixmill.cli.connection import unchecked_app
from pixmill.cli.output import AsJson, count, report, say


def doctor(
    upload: Annotated[
        bool,
        typer.Option(
            "--upload",
            help="Also put a text file in the image bucket, await its event, and delete it.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check Redis, the buckets, events, workers, models and the device, and say what to fix."""
    from pixmill.doctor import run_checks

    findings = []
    for check, finding in run_checks(unchecked_app(), upload=upload):
        findings.append({"check": check} | asdict(finding))
        if not as_json:
            say(f"{finding.level:8} {check}: {finding.message}")
            say(*[f"{'':8} {finding.remedy}"] if finding.remedy else [])
    levels = Counter(finding["level"] for finding in findings)
    summary = f"{count(levels['problem'], 'problem')}, {count(levels['warning'], 'warning')}."
    report(findings, summary, as_json=as_json)
    raise typer.Exit(1 if levels["problem"] else 0)
