// The layout with a row for each cell.
const column = (name, title, more) => ({ name, title, value: (row) => row[name], ...more });

function errorText(error) {
  if (error === Infinity) return "not finite";
  return error && (error < 0.01 || error >= 1e4) ? error.toExponential(1) : String(error);
}

const timeText = (seconds) => (seconds === "" ? "" : `${seconds.toFixed(2)} s`);

const subtitle = (cell) => cell.cause || cell.signature;

function listRow(cell) {
  const field = (name, ...content) => make("span", name, ...content);
  const summary = make(
    "summary",
    "row",
    field("outcome", makeMark(cell.level), " ", cell.outcome),
    field("case", cell.case, make("small", "", subtitle(cell))),
    ...["flow", "pin", "verdict"].map((name) => field(name, cell[name])),
    field(cell.status === cell.verdict ? "status repeats" : "status", cell.status),
    field("error", errorText(cell.error)),
    field("time", timeText(cell.time)),
  );
  const details = make("details", "", summary);
  details.dataset.cell = cell.id;
  details.open = view.open.includes(cell.id);
  let filled = details.open && appendDetail(details, cell);
  details.addEventListener("toggle", () => {
    if (!details.isConnected) return; // The event came late, and the view has moved on.
    filled ||= appendDetail(details, cell);
    rememberOpen(cell, details.open);
  });
  return details;
}

const list = {
  columns: [
    ...["Outcome", "Case", "Flow", "Pin", "Verdict", "Status"].map((title) =>
      column(title.toLowerCase(), title),
    ),
    column("error", "Abs. error", { largestFirst: true }),
    column("time", "Time", { largestFirst: true }),
  ],
  rowsOf: (found) => found,
  cellsOf: (cell) => [cell],
  makeHead: (buttons) => make("div", "row", ...buttons),
  makeRow: listRow,
};
