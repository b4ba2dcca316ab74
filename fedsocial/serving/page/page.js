// Users' text reaches the page only through `append` and `textContent`, so it is never read as HTML.
const DRAWN = 10;
const LISTED = 8;
const $ = (id) => document.getElementById(id);
const newcomer = { items: new Map(), friends: new Set() };
const titles = new Map();
let token = new URLSearchParams(location.hash.slice(1)).get("token") ?? "";
let task;
let latest = 0;

function make(tag, attributes, ...children) {
  const drawn = ["g", "path", "circle", "text", "title"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

async function ask(path, query = {}, body = undefined) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` },
    body: body && JSON.stringify(body),
  });
  const answer = await response.json();
  $("unlock").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(token ? "That token is wrong." : "This server needs its token.");
  if (!response.ok) throw new Error(answer.detail[0]?.msg ?? answer.detail);
  return answer;
}

// Shows what went wrong. `current` tells an action whether the user has moved on since it began.
async function attempt(action) {
  const turn = ++latest;
  $("problem").hidden = true;
  try {
    await action(() => turn === latest);
  } catch (error) {
    $("problem").textContent = error.message;
    $("problem").hidden = false;
  }
}

const direction = (share) => (share < 0 ? "down" : "up");
const short = (text) => (text.length > 24 ? `${text.slice(0, 23)}…` : text);
const titleIn = (why, item) => (Object.hasOwn(why.titles, item) ? why.titles[item] : item);

function fan(parts, side, heading) {
  const weight = (part) => part.attention ?? 0;
  const shown = parts.slice(0, DRAWN);
  const most = Math.max(...shown.map(weight), 1e-9);
  const anchor = side < 0 ? "end" : "start";
  const count = parts.length > DRAWN ? `${DRAWN} of ${parts.length}` : parts.length || "none";
  const spokes = shown.map((part, place) => {
    const y = (place - (shown.length - 1) / 2) * 32 + 12;
    const x = side * (200 - (y * y) / 700);
    const width = 1 + (7 * weight(part)) / most;
    return make(
      "g",
      { class: direction(part.share) },
      make("title", {}, part.title),
      make("path", { d: `M 0 12 C ${x / 2} 12, ${x / 2} ${y}, ${x} ${y}`, "stroke-width": width }),
      make("circle", { cx: x, cy: y, r: 3 + width / 2 }),
      make("text", { x: x + side * 14, y, "text-anchor": anchor }, short(part.title)),
    );
  });
  const label = make("text", { class: "heading", x: side * 170, y: -172, "text-anchor": anchor }, `${heading}: ${count}`);
  return [label, ...spokes];
}

function showWhy(why) {
  const parts = why.parts.map((part) => ({ ...part, title: part.kind === "item" ? titleIn(why, part.name) : part.name }));
  const of = (kind) => parts.filter((part) => part.kind === kind);
  $("why-title").textContent = `Why ${titleIn(why, why.item)} scores ${why.score.toFixed(2)} for ${why.user || "someone new"}`;
  $("drawing").replaceChildren(
    ...fan(of("item"), -1, "Items"),
    ...fan(of("friend"), 1, "Friends"),
    make("circle", { class: "self", cy: 12, r: 18 }),
  );
  const rest = parts.slice(LISTED);
  const others = { title: `${rest.length} smaller parts`, kind: "", share: rest.reduce((sum, part) => sum + part.share, 0) };
  const rows = [...parts.slice(0, LISTED), ...(rest.length ? [others] : [])];
  const most = Math.max(...rows.map((part) => Math.abs(part.share)), 1e-9);
  $("parts").replaceChildren(
    ...rows.map((part) => {
      const bar = make("div", {});
      bar.style.width = `${(100 * Math.abs(part.share)) / most}%`;
      return make(
        "tr",
        {},
        make("td", { class: "name" }, part.title),
        make("td", { class: "kind" }, part.kind === "base" ? "" : part.kind),
        make("td", { class: "number" }, part.attention == null ? "" : `${(100 * part.attention).toFixed(1)}%`),
        make("td", { class: `bar ${direction(part.share)}` }, bar),
        make("td", { class: "number" }, part.share.toFixed(3)),
      );
    }),
  );
  $("why").hidden = false;
}

// Each entry has a title, a score, and `why`, which gives its explanation.
function showList(entries) {
  const buttons = entries.map((entry, place) => {
    const button = make(
      "button",
      {},
      make("span", { class: "kind" }, place + 1),
      make("span", { class: "name" }, entry.title),
      make("span", { class: "number" }, entry.score?.toFixed(2) ?? ""),
    );
    button.onclick = () =>
      attempt(async (current) => {
        for (const other of buttons) other.setAttribute("aria-pressed", other === button);
        const why = await entry.why?.();
        if (why && current()) showWhy(why);
      });
    return button;
  });
  $("recommendations").replaceChildren(...buttons.map((button) => make("li", {}, button)));
  $("why").hidden = true;
  buttons[0]?.click();
}

async function showUser(current) {
  const user = $("user").value;
  const entries =
    task === "classification"
      ? (await ask("predict", { user })).map((row) => ({ title: row.label }))
      : (await ask("recommend", { user, k: 12 })).map((row) => ({ ...row, why: () => ask("explain", { user, item: row.item }) }));
  if (current()) showList(entries);
}

async function showNewcomer(current) {
  const chip = (text, among, id) => {
    const button = make("button", { "aria-label": `Remove ${text}` }, `${text} ×`);
    button.onclick = () => among.delete(id) && attempt(showNewcomer);
    return button;
  };
  $("chosen").replaceChildren(
    ...[...newcomer.items].map(([id, title]) => chip(title, newcomer.items, id)),
    ...[...newcomer.friends].map((id) => chip(`friend ${id}`, newcomer.friends, id)),
  );
  const items = [...newcomer.items.keys()].map((item) => ({ item }));
  const found = await ask("newcomer", {}, { items, friends: [...newcomer.friends] });
  if (current()) showList(found.map((why) => ({ title: titleIn(why, why.item), score: why.score, why: () => why })));
}

async function suggest(kind, containing) {
  const found = await ask(kind, { containing });
  if (kind === "items") for (const each of found) titles.set(each.id, each.title);
  $(kind).replaceChildren(...found.map((each) => make("option", { value: each.id }, each.title)));
  return found;
}

async function start(current) {
  const about = await ask("about");
  task = about.task;
  $("about").textContent = `${about.users.toLocaleString("en")} users. ${about.summary[0]} ${about.summary.at(-1)}`;
  $("tabs").hidden = task === "classification";
  document.querySelector("main").hidden = false;
  $("user").value = about.example_user;
  await showUser(current);
}

function onSubmit(form, action) {
  $(form).onsubmit = (event) => {
    event.preventDefault();
    attempt(action);
  };
}

onSubmit("known", showUser);
onSubmit("unlock", (current) => {
  token = $("token").value;
  return start(current);
});
onSubmit("add-item", (current) => {
  newcomer.items.set($("item").value, titles.get($("item").value) ?? $("item").value);
  $("add-item").reset();
  return showNewcomer(current);
});
onSubmit("add-friend", (current) => {
  newcomer.friends.add($("friend").value);
  $("add-friend").reset();
  return showNewcomer(current);
});
for (const [input, kind] of [["user", "users"], ["friend", "users"], ["item", "items"]]) {
  $(input).oninput = $(input).onfocus = () => suggest(kind, $(input).value).catch(() => {});
}
for (const [tab, show] of [["known", showUser], ["new", showNewcomer]]) {
  $(`${tab}-tab`).onclick = () => {
    for (const each of ["known", "new"]) {
      $(each).hidden = each !== tab;
      $(`${each}-tab`).setAttribute("aria-pressed", each === tab);
    }
    attempt(show);
  };
}
history.replaceState(null, "", location.pathname);
attempt(start);
