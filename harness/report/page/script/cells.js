// The run's cells, most pressing first, and how they are found and ordered.
const index = JSON.parse(byId("index").textContent);
const cells = readCells(index);
const SEARCHED = [
  ...["case", "flow", "pin", "outcome", "verdict", "status"],
  ...["signature", "cause", "culprit", "message", "operators"],
];
const collator = new Intl.Collator("en", { numeric: true });

function readCells({ words, figures, causes, texts }) {
  const read = causes.map((named, number) => ({ number, cause: named.map((n) => texts[n]) }));
  for (const [name, values] of Object.entries(words)) {
    values.forEach((value, n) => (read[n][name] = texts[value]));
  }
  for (const [name, values] of Object.entries(figures)) {
    values.forEach((value, n) => (read[n][name] = value === null ? "" : Number(value)));
  }
  for (const cell of read) cell.id = `${cell.case} (${cell.flow}, ${cell.pin})`;
  return read;
}

// A cell may belong to several causes, and has one value in every other field.
function has(cell, name, value) {
  return name === "cause" ? cell.cause.includes(value) : cell[name] === value;
}

function valuesOf(name) {
  return [...new Set(cells.flatMap((cell) => cell[name]))].filter(Boolean);
}

function matching({ search = "", ...chosen }) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const wording = (cell) => (cell.wording ??= SEARCHED.map((n) => cell[n]).join(" ").toLowerCase());
  const filters = Object.entries(chosen);
  return cells.filter(
    (cell) =>
      filters.every(([name, value]) => has(cell, name, value)) &&
      words.every((word) => wording(cell).includes(word)),
  );
}

// Rows with nothing in the column come last, in either direction.
function sorted(rows, column, descending) {
  const compare = (a, b) => (typeof a === "number" ? (a > b) - (a < b) : collator.compare(a, b));
  return rows
    .map((row) => [column.value(row), row])
    .sort(([a], [b]) => (a === "") - (b === "") || (descending ? compare(b, a) : compare(a, b)))
    .map(([, row]) => row);
}
