// Users' text reaches the page only through `append` and `textContent`, so it is never read as HTML.
const $ = (id) => document.getElementById(id);

// Children may be nested in lists. Those that are false or missing are left out.
const nodes = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function make(tag, attributes, ...children) {
  const drawn = tag === "svg" || tag === "path";
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[key] = value;
    else node.setAttribute(key, value);
  }
  node.append(...nodes(children));
  return node;
}

const fill = (node, ...children) => node.replaceChildren(...nodes(children));
const note = (...children) => make("p", { class: "note" }, children);
// A name in a script that runs from right to left must not turn the sentence around it.
const nameOf = (text) => make("bdi", {}, text);
// "2 likes Air" would be a riddle.
const userName = (user) => (/^\d/.test(user) ? `user ${user}` : user);
const addressOf = (fields) => `#${new URLSearchParams(fields)}`;
const userLink = (user) => make("a", { href: addressOf({ user }) }, nameOf(user));

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const plain = (number) => number.toLocaleString("en", { maximumFractionDigits: 2 });
const signed = (number) =>
  number
    .toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2, signDisplay: "exceptZero" })
    .replace("-", "−");

// "a, b and c", of nodes or texts.
const listed = (entries) => entries.map((each, at) => [at > 0 && (at < entries.length - 1 ? ", " : " and "), each]);

// Fills `node` with what `load` gives. What it held goes at once, so that it never stands under another heading.
async function loadInto(node, signal, load) {
  fill(node, make("p", { class: "note loading" }, "Loading…"));
  try {
    const content = await load();
    if (!signal.aborted) fill(node, content);
  } catch (error) {
    if (signal.aborted) return;
    const again = make("button", { onclick: () => loadInto(node, signal, load) }, "Try again");
    fill(node, make("div", { class: "failure" }, make("p", { class: "problem", role: "alert" }, error.message), again));
  }
}
