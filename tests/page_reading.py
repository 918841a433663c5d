"""What the tests of the HTML page read from it, in the browser."""

# The least ratio of any visible text's brightness to that of what lies behind it, as in WCAG 2.
CONTRAST = """(() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  const brightness = (colours) => {
    for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((c) => linear(c / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const worded = (e) => [...e.childNodes].some((node) => node.data?.trim());
  const shown = [...document.body.querySelectorAll("*")].filter((e) => e.checkVisibility());
  return Math.min(...shown.filter(worded).map((e) => {
    const ratio = brightness([getComputedStyle(e).color]) / brightness(behind(e));
    return Math.max(ratio, 1 / ratio);
  }));
})()"""

# The elements that reach past the edge of the screen. Only a block of code may scroll sideways.
OVERFLOWING = """[...document.body.querySelectorAll(":not(pre *, svg *, option)")]
  .filter((e) => e.getBoundingClientRect().right > document.documentElement.clientWidth
    || (!e.matches("pre, input, select") && e.scrollWidth > e.clientWidth + 1))
  .map((e) => e.outerHTML.slice(0, 80))"""
# All that makes up a view of the cells.
VIEW = """({
  form: Object.fromEntries(new FormData(document.getElementById("filters"))),
  heads: document.getElementById("heads").textContent,
  rows: [...document.querySelectorAll("#rows [data-cell]")].map((e) => e.dataset.cell),
  open: [...document.querySelectorAll("#rows .cell")].map((e) => e.textContent),
})"""


def open_first_cell(browser):
    browser.tab_to("#rows summary")
    browser.press("Enter")
    browser.wait("document.querySelector('.cell')")
    return dict(zip(browser.texts(".cell h3"), browser.texts(".cell pre"), strict=True))


def facts(browser):
    browser.wait("document.querySelector('.cell')")
    return dict(zip(browser.texts(".cell dt"), browser.texts(".cell dd"), strict=True))


def listed(browser):
    return browser.ask(VIEW)["rows"]


def in_sight(browser, selector):
    top = browser.ask(f"document.querySelector('{selector}').getBoundingClientRect().top")
    return -1 <= top < browser.ask("innerHeight")
