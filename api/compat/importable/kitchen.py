"""kitchen's names, provided by forno."""

from forno import estimators as _estimators
from forno.compat import modules as _modules

_modules.provide(
    {"kitchen": _modules.public(_estimators)},
    {f"kitchen.{name}": _modules.public(getattr(_estimators, name)) for name in ("init", "layers", "text", "utils")},
)
