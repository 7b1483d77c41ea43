"""Photos that scikit-image ships, all public domain or CC0."""

from importlib.resources import files
from pathlib import Path

SAMPLES = ["astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg"]


def bundled_photo(name: str) -> Path:
    return Path(str(files("skimage") / "data" / name))


def sample_photos() -> list[Path]:
    """An astronaut, a cat, a cup of coffee and a rocket."""
    return [bundled_photo(name) for name in SAMPLES]


if __name__ == "__main__":
    print(*sample_photos(), sep="\0", end="")
