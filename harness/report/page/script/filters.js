// The form above the cells.
const form = byId("filters");
const search = form.elements.search;
const selects = [...form.querySelectorAll("select")];
const known = new Map(selects.map(({ name }) => [name, new Set(valuesOf(name))]));

function offerValues() {
  for (const select of selects.filter(({ dataset }) => !("linked" in dataset))) {
    const values = [...known.get(select.name)];
    if (select.name !== "pin") values.sort(collator.compare);
    for (const value of values) select.add(new Option(value, value));
  }
}

// A value that the list does not offer is added to it, so the form always shows what applies.
function showFilters() {
  const words = view.filters.search ?? "";
  if (search.value !== words) search.value = words;
  form.elements.only.checked = view.filters.only === "names";
  for (const select of selects) {
    const value = view.filters[select.name] ?? "";
    select.querySelector(".added")?.remove();
    if (![...select.options].some((option) => option.value === value)) {
      select.appendChild(new Option(value, value)).className = "added";
    }
    select.value = value;
    select.parentElement.hidden = "linked" in select.dataset && !value;
  }
}

function unknownValues() {
  return Object.entries(view.filters)
    .filter(([name, value]) => known.has(name) && !known.get(name).has(value))
    .map(([name, value]) => `No cell of this run has the ${name} "${value}".`);
}
