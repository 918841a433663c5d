"""A recipe is a row with some of its values changed. A case's name spells its recipe."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from _sweep import axes
from _sweep.rows import Row
from _sweep.values import ANY, WIDE, Refused


@dataclass(frozen=True)
class Recipe:
    """`arguments` are the operator's keywords, and `chosen` has the label for each shared axis."""

    row: Row
    arguments: dict[str, Any]
    chosen: dict[str, str]

    def __getitem__(self, axis: str) -> str:
        """Give the label of an axis, which is empty for the default."""
        return self.chosen.get(axis, "")


def name_of(row: Row, labels: Iterable[str]) -> str:
    order = [*row.arguments(), *axes.AXIS_OF]
    spelled = "-".join(sorted(labels, key=order.index))
    return f"{row.name}[{spelled}]" if spelled else row.name


def split(name: str) -> tuple[str, list[str]]:
    """Give the row's name and the labels."""
    row, _, labels = name.removesuffix("]").partition("[")
    return row, labels.split("-") if labels else []


def recipe_of(row: Row, labels: Iterable[str]) -> Recipe:
    own = row.arguments()
    arguments: dict[str, Any] = {}
    chosen: dict[str, str] = {}
    for label in (*row.always, *labels):
        if label in own:
            _set(arguments, own[label][1].items())
        else:
            parts = axes.AROUND.get(label, (label,))
            _set(chosen, [(axes.AXIS_OF[part], part) for part in parts])
    # Two values only mean something together with a third.
    if chosen.get("kind") == "scalar_size":
        chosen.setdefault("sizes", "dynamic_batch")
    if "strides" in chosen:
        chosen.setdefault("kind", "constant")
    recipe = Recipe(row, {**row.given, **arguments}, chosen)
    if reason := _objection(recipe):
        raise Refused(reason)
    return recipe


def _set(found: dict[str, Any], pairs: Iterable[tuple[str, Any]]) -> None:
    for key, value in pairs:
        if key in found:
            raise Refused(f"there are two values for {key}")
        found[key] = value


def _objection(recipe: Recipe) -> str | None:
    """Say why a recipe that eager may well accept would repeat another, or be ill conditioned."""
    row, kind, use = recipe.row, recipe["kind"], recipe["use"]
    of_tensor = any(recipe[axis] for axis in ("other_dtype", "broadcast", "other_before"))
    of_tensor |= recipe["layout"] in ("first_channels_last", "other_channels_last")
    if len(row.operands) < 2 and (of_tensor or kind or recipe["order"]):
        return "there is no second operand"
    if of_tensor and (kind.startswith("scalar") or kind == "same"):
        return "the second operand is no tensor of its own"
    if kind and kind == row.operands[1].kind and not recipe["strides"]:
        return "that is the default kind"
    if recipe["other_dtype"] == f"other_{recipe['dtype'] or 'float32'}":
        return "the dtypes are not mixed"
    if recipe["shape"] and axes.SHAPE[recipe["shape"]](row.shape) == row.shape:
        return "that is the default shape"
    if use in ("two_users", "also_returned") and not recipe["after"]:
        return "there is no neighbour after the operator"
    if use == "input_returned" and not recipe["before"]:
        return "there is no neighbour before the operator"
    if use == "number_only" and any(operand.kind == "input" for operand in row.operands[1:]):
        return "another operand is an input"
    computed = use == "twice" or recipe["before"] not in ("", *axes.EXACT_BEFORE)
    if computed and (row.stepped or row.ranks or row.operands[0].domain not in (ANY, WIDE)):
        return "a computed input may leave the domain, or land on a step"
    if (recipe["other_before"] or kind == "same") and row.operands[1].domain is not ANY:
        return "the second operand may leave its domain"
    ties = recipe["dtype"] not in ("", "float16", "float64") or recipe["before"] == "pool_before"
    return "values would tie" if row.ranks and ties else None
