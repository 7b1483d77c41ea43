"""Models that other packages add, through the entry points `pixmill.taggers` and so on."""

from collections import Counter
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.names import Role

_NEEDS = {
    Role.TAGGER: ("tag",),
    Role.EMBEDDER: ("embed", "batch_size"),
    Role.CAPTIONER: ("caption", "batch_size"),
}


def plugins() -> dict[str, tuple[Role, EntryPoint]]:
    """The installed plugins by name, or by `name-role` if roles share it. Imports none of them."""
    found = [(role, point) for role in Role for point in entry_points(group=f"pixmill.{role}s")]
    roles = Counter(name for _, name in {(role, point.name) for role, point in found})
    return {
        f"{point.name}-{role}" if roles[point.name] > 1 else point.name: (role, point)
        for role, point in found
    }


def load_plugin(name: str, device: Device) -> Any:
    """Call the entry point with the device, and check that it gives a model."""
    if name not in plugins():
        raise ModelError(
            f"No package installed here adds the model '{name}'. "
            "Install it, or run `pixmill models use default`."
        )
    role, point = plugins()[name]
    try:
        model = point.load()(device)
    except Exception as error:
        raise ModelError(f"The model '{name}' ({point.value}) fails to load: {error!r}") from error
    for needed in ("name", "square", *_NEEDS[role]):
        if not hasattr(model, needed):
            raise ModelError(f"The {role} '{name}' ({point.value}) has no `{needed}`.")
    return model
