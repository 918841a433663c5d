"""Take from a pin's own index only the packages that have to come from there.

uv searches an extra index first for every package, and a nightly index holds stray copies of many.
So the wheels that we want from it are looked up alone, and then named to uv by their addresses.
An address also outranks UV_TORCH_BACKEND, which an index does not.
"""

from collections.abc import Callable, Collection

from harness.envs import uv
from harness.envs.uv import Indexes, Located
from harness.pins.model import PACKAGES

Solver = Callable[[dict[str, Located], Indexes], dict[str, Located]]
"""A function that resolves a pin with some packages fixed to wheels, and with extra indexes."""


def resolve_around(
    own: dict[str, Located], indexes: Indexes, companions: Collection[str], solve: Solver
) -> tuple[dict[str, Located], list[str]]:
    """Resolve a pin while taking as few packages as possible from its own `indexes`.

    Give every package, and the names of those from `indexes`: `own`, its companions, and any
    package that the usual indexes cannot supply.
    """
    if not indexes:
        return solve({}, ()), []

    def attempt(fixed: dict[str, Located]) -> dict[str, Located] | None:
        try:
            return solve(fixed, ())
        except uv.UnresolvableError:
            return None

    if (found := attempt(own)) and found.keys().isdisjoint(companions):
        return found, sorted(own)

    # Start from all that those indexes would supply, and give back whatever can be done without.
    offered = {n: w for n, w in solve({}, indexes).items() if w.url and n not in PACKAGES}
    fixed = offered | own

    def give_back(names: list[str]) -> None:
        if attempt({name: wheel for name, wheel in fixed.items() if name not in names}):
            for name in names:
                del fixed[name]
        elif len(names) > 1:
            give_back(names[: len(names) // 2])
            give_back(names[len(names) // 2 :])

    give_back([name for name in offered if name not in companions])
    found = solve(fixed, ())
    return found, sorted(fixed.keys() & found.keys())
