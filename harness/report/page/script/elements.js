// Small builders of elements. A record's text reaches the page only as text nodes.
const byId = (id) => document.getElementById(id);
const counted = (number) => number.toLocaleString("en");

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function makeButton(className, data, ...children) {
  const button = make("button", className, ...children);
  Object.assign(button.dataset, data);
  return button;
}

function makeMark(level) {
  const mark = make("span", `mark ${level}`);
  mark.ariaHidden = "true";
  return mark;
}

function markDiff(pre) {
  const lines = pre.textContent.trimEnd().split("\n");
  pre.replaceChildren();
  for (const line of lines) {
    const tag = { "+": "ins", "-": "del" }[line[0]];
    pre.append(tag ? make(tag, "", line) : line, "\n");
  }
}
