// The layout with a row for each case and flow, and a column for each pin.
let gridRows;

// Give the row of each cell, by the cell's number.
function groupCells() {
  const rows = new Map();
  return cells.map((cell) => {
    const key = `${cell.case}\0${cell.flow}`;
    if (!rows.has(key)) rows.set(key, { case: cell.case, flow: cell.flow, pins: new Map() });
    rows.get(key).pins.set(cell.pin, cell);
    return rows.get(key);
  });
}

function makeSquare(pin, cell, panels) {
  const label = make("small", "pin", pin);
  if (!cell) return make("span", "square faint", label, "no cell");
  const remark = cell.status || (cell.verdict === "same" ? "" : cell.verdict);
  const content = [label, makeMark(cell.level), " ", cell.outcome, make("small", "", remark)];
  const square = makeButton(`square ${cell.level}`, { cell: cell.id }, ...content);
  square.title = subtitle(cell);
  let panel;
  const setOpen = (isOpen) => {
    square.ariaExpanded = isOpen;
    panel?.remove();
    if (!isOpen) return;
    panel = panels.appendChild(make("div", "", make("h3", "", cell.id)));
    appendDetail(panel, cell);
  };
  setOpen(view.open.includes(cell.id));
  square.addEventListener("click", () => {
    const isOpen = !view.open.includes(cell.id);
    rememberOpen(cell, isOpen);
    setOpen(isOpen);
  });
  return square;
}

function gridLine(name, flow, squares) {
  return make("div", "grid-row", name, flow, make("div", "squares", ...squares));
}

function gridRow(row) {
  const panels = make("div", "panels");
  const squares = index.pins.map((pin) => makeSquare(pin, row.pins.get(pin), panels));
  const line = gridLine(make("span", "case", row.case), make("span", "flow", row.flow), squares);
  return make("div", "", line, panels);
}

function pinColumn(pin, number) {
  const rank = (cell) => (cell ? `${index.levels.indexOf(cell.level)} ${cell.outcome}` : "");
  const value = (row) => rank(row.pins.get(pin));
  return column(`pin:${pin}`, pin, { value, notes: index.versions[number] });
}

const grid = {
  columns: [column("case", "Case"), column("flow", "Flow"), ...index.pins.map(pinColumn)],
  // A row is shown whole if any of its cells matches, so that there is something to compare.
  rowsOf: (found) => [...new Set(found.map((cell) => (gridRows ??= groupCells())[cell.number]))],
  cellsOf: (row) => [...row.pins.values()],
  makeHead: ([name, flow, ...pins]) => gridLine(name, flow, pins),
  makeRow: gridRow,
};
