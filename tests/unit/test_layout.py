"""The shape of the project, which its docs promise."""

import subprocess
import sys


def imported_by(*modules):
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_only_processes_that_run_a_torch_model_import_torch():
    service = ["pixmill.cli.startup", "pixmill.dispatcher.main", "pixmill.worker.tasks"]
    assert "torch" not in imported_by(*service, "pixmill_models.networks.siglip.int8")


def test_status_imports_nothing_that_is_slow_to_import():
    modules = imported_by(
        "pixmill.cli", "pixmill.status", "pixmill.ingest.intake", "pixmill.local.home"
    )
    assert not modules & {"numpy", "PIL", "botocore.session", "celery", "lancedb"}


def test_the_models_know_nothing_of_the_service():
    models = [f"pixmill_models.{name}" for name in ("backbone", "captioner", "tagger", "decoding")]
    assert not imported_by(*models) & {"pixmill", "celery", "redis", "boto3", "minio"}
