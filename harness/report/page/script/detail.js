// The inside of an opened cell.
let unpacking;

function unpackDetails() {
  const packed = atob(byId("details").textContent);
  const bytes = new Uint8Array(packed.length).map((_, n) => packed.charCodeAt(n));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

function makeCommand(command) {
  const button = makeButton("", { copy: "" }, "Copy");
  button.ariaLive = "polite";
  return make("div", "command", make("code", "", command), button);
}

function makeBlock(title, text) {
  const pre = make("pre", { Message: "message", Traceback: "traceback" }[title], text);
  if (title !== "Message") pre.tabIndex = 0; // So that arrow keys scroll it.
  if (/\bdiff\b/.test(title)) markDiff(pre);
  return [make("h3", "", title), pre];
}

async function appendDetail(parent, cell) {
  const { texts, cells: rows } = await (unpacking ??= unpackDetails());
  const [commands, facts, blocks] = rows[cell.number].map((part) => part.map((n) => texts[n]));
  const terms = facts.map((text, n) => make(n % 2 ? "dd" : "dt", "", text));
  const body = make("div", "cell", ...commands.map(makeCommand), make("dl", "", ...terms));
  if (index.pins.length > 1 && view.layout !== "grid") {
    const wanted = { show: "", case: cell.case, layout: "grid" };
    body.append(makeButton("link", wanted, "Compare this case across pins"));
  }
  for (let n = 0; n < blocks.length; n += 2) body.append(...makeBlock(blocks[n], blocks[n + 1]));
  parent.append(body);
  const traceback = body.querySelector(".traceback");
  traceback?.scrollTo(0, traceback.scrollHeight); // The frame that raised comes last.
}
