"""The operators of the sweep, a family to a file."""

from _sweep.tables import (
    convolutions,
    decomposed,
    elementwise,
    gradients,
    indexing,
    layers,
    movement,
    pooling,
    products,
    reductions,
    sources,
    spellings,
)

ROWS = {
    row.name: row
    for table in (
        elementwise,
        convolutions,
        products,
        pooling,
        layers,
        movement,
        reductions,
        indexing,
        sources,
        gradients,
        spellings,
        decomposed,
    )
    for row in table.ROWS
}
