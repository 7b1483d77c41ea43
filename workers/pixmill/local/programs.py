"""The servers' programs: from PATH, or else installed from conda-forge into the cache."""

import asyncio
import shutil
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


def _prefix(package: str) -> Path:
    return cache_folder() / "servers" / package


def find_program(name: str, package: str) -> Path | None:
    if on_path := shutil.which(name):
        return Path(on_path)
    prefix = _prefix(package)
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


def missing_programs() -> dict[str, int]:
    """Their names, and the bytes that each would download."""
    return {
        name: size for name, (package, size) in PACKAGES.items() if not find_program(name, package)
    }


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
