"""The servers' programs: from PATH, or else installed from conda-forge into the cache."""

import asyncio
import shutil
import time
from pathlib import Path

from pixmill.errors import PixmillError
from pixmill_models.runtime.cache import cache_folder, lock_for
from pixmill_models.runtime.errors import first_line

# Each program's package, and about how many bytes it downloads with what it needs.
PACKAGES = {
    "minio": ("minio-server", 33_000_000),
    "redis-server": ("redis-server", 25_000_000),
    "prometheus": ("prometheus", 35_000_000),
}
# The stack runs without these. conda-forge builds Prometheus for few kinds of machine.
OPTIONAL = ("prometheus",)
# How long an optional program that could not be installed is left alone, so that starts stay quick.
RETRY_SECONDS = 86400


def _prefix(package: str) -> Path:
    return cache_folder() / "servers" / package


def find_program(name: str, package: str | None = None) -> Path | None:
    if on_path := shutil.which(name):
        return Path(on_path)
    prefix = _prefix(package or PACKAGES[name][0])
    return prefix / "bin" / name if (prefix / "installed").exists() else None


def find_grafana() -> tuple[Path, Path] | None:
    """Grafana's executable and home folder, if it is on PATH. Pixmill never installs it."""
    if not (on_path := shutil.which("grafana")):
        return None
    found = Path(on_path).resolve()
    packaged = found.parents[1] / "share" / "grafana"
    files = packaged if packaged.is_dir() else found.parents[1]
    # On PATH, Grafana's Linux packages have a script that reads the system's configuration.
    inner = files / "bin" / "grafana"
    return inner if inner.exists() else found, files


def grafana_plugins(files: Path) -> Path:
    """The plugins that come with Grafana, Prometheus's among them. A deb or rpm moves them."""
    own = files / "data" / "plugins-bundled"
    return own if own.is_dir() else Path("/var/lib/grafana/plugins-bundled")


def missing_programs() -> dict[str, int]:
    """Those to install, and the bytes that each would download."""
    return {
        name: size
        for name, (package, size) in PACKAGES.items()
        if not find_program(name) and not (name in OPTIONAL and _has_failed_lately(package))
    }


def _failure_marker(package: str) -> Path:
    return _prefix(package).with_name(f"{package}.failed")


def _has_failed_lately(package: str) -> bool:
    marker = _failure_marker(package)
    return marker.exists() and time.time() - marker.stat().st_mtime < RETRY_SECONDS


def program(name: str, package: str | None = None) -> Path:
    package = package or PACKAGES[name][0]
    if found := find_program(name, package):
        return found
    prefix = _prefix(package)
    with lock_for(prefix):
        if not (prefix / "installed").exists():
            try:
                asyncio.run(_install(package, prefix))
            except Exception as error:
                _failure_marker(package).touch()
                cause = first_line(error)
                raise PixmillError(
                    f"Cannot install {name} from conda-forge ({cause}). Put it on PATH instead."
                ) from error
            (prefix / "installed").touch()
    return prefix / "bin" / name


async def _install(package: str, prefix: Path) -> None:
    import rattler

    downloads = cache_folder() / "servers" / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)
