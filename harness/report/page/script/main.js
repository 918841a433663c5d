// What each click and key does.
const FROM_THE_TOP = { shown: PAGE, open: [] };

function change(changes, sameStep) {
  endSearch();
  remember(changes, sameStep);
  draw();
}

function goToSection() {
  const heading = byId(view.section)?.querySelector("h2");
  if (!heading) return;
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
  heading.scrollIntoView();
}

// An address that was followed or typed leads to the cell opened last, or else to its section.
async function arrive() {
  history.replaceState({}, "");
  await unpacking;
  const marked = [...byId("rows").querySelectorAll("[data-cell]")];
  const opened = marked.find(({ dataset }) => dataset.cell === view.open.at(-1));
  if (opened && view.section === "cells") opened.closest("#rows > *").scrollIntoView();
  else goToSection();
}

// A link's data may also hold what is no filter, such as its title on a phone.
function showCells({ layout = "", ...data }) {
  const filters = Object.fromEntries(Object.entries(data).filter(([n]) => FILTERS.includes(n)));
  change({ ...FROM_THE_TOP, filters, layout, sort: "" });
  goToSection();
}

function sortBy({ column, sort }) {
  change({ shown: PAGE, sort });
  [...byId("heads").querySelectorAll("button")].find((b) => b.dataset.column === column).focus();
}

function showMore() {
  const before = view.shown;
  change({ shown: before + PAGE });
  byId("rows").children[before].querySelector("summary, button").focus();
}

async function copy(button) {
  const command = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(command); // A page served over plain HTTP has no clipboard.
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function switchTheme() {
  const style = document.documentElement.style;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  const { id, dataset } = button;
  if (id === "theme") switchTheme();
  else if (id === "more") showMore();
  else if (id === "clear") change({ ...FROM_THE_TOP, filters: {} });
  else if ("copy" in dataset) copy(button);
  else if ("show" in dataset) showCells(dataset);
  else if ("column" in dataset) sortBy(dataset);
  else if ("layout" in dataset) change({ ...FROM_THE_TOP, layout: dataset.layout, sort: "" });
});
// A link to the present address raises no event, but should still lead to its section.
document.querySelector("nav").addEventListener("click", ({ target }) => {
  if (target.hash === location.hash) goToSection();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});
// The letters of one search are a single step for Back. A search ends with Enter, on leaving the
// box, or where the reader starts to take it away, so that Back returns to it.
let typing = null;
const endSearch = () => (typing = null);
search.addEventListener("change", endSearch);
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  const adds = search.value.startsWith(view.filters.search ?? "");
  const sameStep = target === search && (typing === "deleting" || (typing === "adding" && adds));
  change({ ...FROM_THE_TOP, filters: Object.fromEntries(new FormData(form)) }, sameStep);
  if (target === search) typing = adds ? "adding" : "deleting";
});
// A step that was visited before has a state, and the browser restores its place on the page.
addEventListener("popstate", ({ state }) => {
  endSearch();
  readAddress();
  draw();
  if (!state) arrive();
});

document.querySelectorAll("pre[data-diff]").forEach(markDiff);
offerValues();
readAddress();
draw();
arrive();
