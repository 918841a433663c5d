"""The operators of the sweep, a family to a file."""

from _sweep.tables import elementwise, indexing, layers, movement, reductions, sources

ROWS = {
    row.name: row
    for table in (elementwise, layers, movement, reductions, indexing, sources)
    for row in table.ROWS
}
