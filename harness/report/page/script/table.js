// Draws the cells that the view asks for. Only those become elements.
const LAYOUTS = new Map([["", list], ["list", list], ["grid", grid]]);

function makeHeading(column) {
  const [up, down] = [column.name, `-${column.name}`];
  const [first, second] = column.largestFirst ? [down, up] : [up, down];
  const next = view.sort === first ? second : view.sort === second ? "" : first;
  const arrow = view.sort === up ? " ▲" : view.sort === down ? " ▼" : "";
  const button = makeButton("", { column: column.name, sort: next }, column.title + arrow);
  button.append(...(column.notes ?? []).map((note) => make("small", "", note)));
  button.ariaPressed = Boolean(arrow);
  return button;
}

// Say which parts of the address had no effect, as a link may be mistyped or for another run.
function addressProblems(sortColumn, opened) {
  const missing = view.open.filter((id) => !opened.some((cell) => cell.id === id));
  return [
    ...unknownValues(),
    ...view.strangers.map((name) => `There is no filter "${name}", so it was ignored.`),
    ...(LAYOUTS.has(view.layout) ? [] : [`There is no layout "${view.layout}".`]),
    ...(view.sort && !sortColumn ? [`There is no column "${view.sort}" to sort by.`] : []),
    ...missing.map((id) => `The cell ${id} is not among these.`),
  ];
}

function countsText(found, rows, layout) {
  const matches = `${counted(found.length)} of ${counted(cells.length)} cells match`;
  const grouped = `, in ${counted(rows.length)} ${rows.length === 1 ? "row" : "rows"}`;
  const part = rows.length > view.shown ? `; the first ${counted(view.shown)} are shown` : "";
  return `${matches}${layout === grid ? grouped : ""}${part}.`;
}

function draw() {
  const layout = LAYOUTS.get(view.layout) ?? list;
  const sortColumn = layout.columns.find(({ name }) => name === view.sort.replace(/^-/, ""));
  const found = matching(view.filters);
  let rows = layout.rowsOf(found);
  if (sortColumn) rows = sorted(rows, sortColumn, view.sort.startsWith("-"));
  const openIn = (row) => layout.cellsOf(row).filter(({ id }) => view.open.includes(id));
  // A cell that the address opens is drawn however far down the list it is.
  const drawn = rows.filter((row, n) => n < view.shown || openIn(row).length);

  showFilters();
  for (const button of byId("layouts").children) {
    button.ariaPressed = LAYOUTS.get(button.dataset.layout) === layout;
  }
  const problems = addressProblems(sortColumn, drawn.flatMap(openIn));
  byId("problems").replaceChildren(...problems.map((problem) => make("p", "note", problem)));
  byId("matches").textContent = countsText(found, rows, layout);
  byId("heads").replaceChildren(layout.makeHead(layout.columns.map(makeHeading)));
  byId("rows").replaceChildren(...drawn.map(layout.makeRow));
  byId("more").hidden = rows.length <= view.shown;
}
