// The address holds the whole view, so a link to the page and the Back button both restore it:
// #cells?verdict=regressed&layout=grid&sort=-time&shown=200&open=CELL
const PAGE = 100;
const FILTERS = [...byId("filters").elements].map((field) => field.name).filter(Boolean);
let view;

function readAddress() {
  const [, section, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const given = new URLSearchParams(query);
  const { layout = "", sort = "", shown, open, ...rest } = Object.fromEntries(given);
  const named = Object.entries(rest).filter(([, value]) => value);
  view = {
    section,
    layout,
    sort,
    shown: Math.max(parseInt(shown) || 0, PAGE),
    open: given.getAll("open"),
    filters: Object.fromEntries(named.filter(([name]) => FILTERS.includes(name))),
    strangers: named.map(([name]) => name).filter((name) => !FILTERS.includes(name)),
  };
  linkSections();
}

function addressOf({ section, filters, layout, sort, shown, open }) {
  const fields = Object.entries({ ...filters, layout, sort, shown: shown > PAGE ? shown : "" });
  const all = [...fields, ...open.map((id) => ["open", id])];
  const query = new URLSearchParams(all.filter(([, value]) => value));
  return query.size ? `#${section}?${query}` : `#${section}`;
}

function linkSections() {
  for (const link of document.querySelectorAll("a[data-section]")) {
    link.href = addressOf({ ...view, section: link.dataset.section });
  }
}

// Each change is a step for Back, unless it continues the last one.
function remember(changes, sameStep = false) {
  const address = addressOf({ ...view, section: "cells", ...changes });
  const replace = address === location.hash || sameStep;
  history[replace ? "replaceState" : "pushState"]({}, "", address);
  readAddress();
}

function rememberOpen(cell, isOpen) {
  if (view.open.includes(cell.id) === isOpen) return;
  remember({ open: isOpen ? [...view.open, cell.id] : view.open.filter((id) => id !== cell.id) });
}
