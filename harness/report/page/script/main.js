// What each click and key does.
const FROM_THE_TOP = { shown: PAGE, open: [] };

function change(changes, typing) {
  remember(changes, typing);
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

function showCells({ show, layout = "", ...filters }) {
  change({ ...FROM_THE_TOP, filters, layout, sort: "" });
  goToSection();
}

function sortBy({ column, sort }) {
  change({ ...FROM_THE_TOP, sort });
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
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  change({ ...FROM_THE_TOP, filters: Object.fromEntries(new FormData(form)) }, target === search);
});
// A step that was visited before has a state, and the browser restores its place on the page.
addEventListener("popstate", ({ state }) => {
  readAddress();
  draw();
  if (!state) arrive();
});

document.querySelectorAll("pre[data-diff]").forEach(markDiff);
offerValues();
readAddress();
draw();
arrive();
