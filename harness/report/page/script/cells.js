// The run's cells, most pressing first, and how they are found and ordered.
const index = JSON.parse(byId("index").textContent);
const cells = readCells(index);
const SEARCHED = [
  ...["case", "flow", "pin", "outcome", "verdict", "status"],
  ...["signature", "cause", "culprit", "message", "operators", "more"],
];
const collator = new Intl.Collator("en", { numeric: true });

function readCells({ words, figures, texts }) {
  const read = words.case.map((_, number) => ({ number }));
  for (const [name, values] of Object.entries(words)) {
    values.forEach((value, n) => (read[n][name] = texts[value]));
  }
  for (const [name, values] of Object.entries(figures)) {
    read.forEach((cell, n) => (cell[name] = values[n] == null ? "" : Number(values[n])));
  }
  for (const cell of read) cell.id = `${cell.case} (${cell.flow}, ${cell.pin})`;
  return read;
}

function valuesOf(name) {
  const values = [...new Set(cells.map((cell) => cell[name === "operator" ? "operators" : name]))];
  return (name === "operator" ? values.join(" ").split(" ") : values).filter(Boolean);
}

function has(cell, name, value) {
  return name === "operator" ? ` ${cell.operators} `.includes(` ${value} `) : cell[name] === value;
}

function everyWordOf(cell) {
  const versions = index.versions[index.pins.indexOf(cell.pin)];
  return (cell.wording ??= [...SEARCHED.map((n) => cell[n]), ...versions].join(" ").toLowerCase());
}

function matching({ search = "", only, ...chosen }) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const wording = only === "names" ? (cell) => cell.case.toLowerCase() : everyWordOf;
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
