// Someone whom the run doesn't know. All that was picked for them is in the address, and nothing is stored.
const MOST_PICKS = 200;
const pickedTitles = new Map();

// `items` maps each to its rating, which is null until one is given.
function picksIn(fields) {
  const ratings = fields.getAll("rating").map((text) => (Number.isFinite(parseFloat(text)) ? parseFloat(text) : null));
  const items = new Map(fields.getAll("item").map((item, at) => [item, ratings[at] ?? null]));
  return { items, friends: new Set(fields.getAll("friend")) };
}

function changePicks(change) {
  const picks = picksIn(new URLSearchParams(location.hash.slice(1)));
  change(picks);
  const rated = [...picks.items.values()].some((rating) => rating !== null);
  location.hash = addressOf([
    ["view", "new"],
    ...[...picks.items].flatMap(([item, rating]) => [["item", item], ...(rated ? [["rating", rating ?? ""]] : [])]),
    ...[...picks.friends].map((friend) => ["friend", friend]),
  ]);
}

function pickItem({ id, title }) {
  pickedTitles.set(id, title);
  changePicks(({ items }) => items.set(id, items.get(id) ?? null));
}

const pickFriend = ({ id }) => changePicks(({ friends }) => friends.add(id));

function ratingButtons(item, given, title, { choices }) {
  const button = (rating) =>
    make(
      "button",
      {
        id: `rate ${rating} ${item}`,
        "aria-pressed": rating === given,
        onclick: () => changePicks(({ items }) => items.set(item, rating)),
      },
      plain(rating),
    );
  return make("div", { class: "ratings", role: "group", "aria-label": `Rating of ${title}` }, choices.map(button));
}

function showPicks(picks, run) {
  const entry = (among, id, title, ...more) => {
    const remove = () => changePicks((now) => now[among].delete(id));
    const button = make("button", { class: "remove", "aria-label": `Remove ${title}`, onclick: remove }, "×");
    return make("li", {}, make("span", { class: "name" }, nameOf(title)), button, more);
  };
  const item = ([id, rating]) => {
    const title = pickedTitles.get(id) ?? id;
    const prompt =
      rating === null && make("p", { class: "problem" }, "Choose a rating, or it won't count. Higher is better.");
    return entry("items", id, title, run.scale && [prompt, ratingButtons(id, rating, title, run.scale)]);
  };
  const focused = document.activeElement.id;
  fill($("picked-items"), [...picks.items].map(item));
  fill(
    $("picked-friends"),
    [...picks.friends].map((id) => entry("friends", id, id)),
  );
  $(focused)?.focus();
}

// The items that play no part in any explanation. A rating counts even without a share: it shows how generous one is.
function withoutEffect(items, found, run) {
  const parts = found.flatMap((why) => why.parts).filter((part) => part.kind === "item" && (run.scale || part.share));
  const used = new Set(parts.map((part) => part.name));
  return found.length ? items.map(({ item }) => item).filter((item) => !used.has(item)) : [];
}

async function newcomerResults(visit) {
  const { run, signal, fields } = visit;
  const picks = picksIn(fields);
  showPicks(picks, run);
  if (Math.max(picks.items.size, picks.friends.size) > MOST_PICKS) {
    return make(
      "p",
      { class: "problem" },
      `Someone new can have ${MOST_PICKS} items and ${MOST_PICKS} friends at most. Remove some.`,
    );
  }
  // An address may be old, or typed by hand.
  const known = await ask("page/known", {
    body: { items: [...picks.items.keys()], friends: [...picks.friends] },
    signal,
  });
  if (known.items.some(({ id }) => !pickedTitles.has(id))) {
    for (const { id, title } of known.items) pickedTitles.set(id, title);
    showPicks(picks, run);
  }
  const missing = (ids, among) => [...ids].filter((id) => !among.some((each) => each.id === id));
  const unknown = [...missing(picks.items.keys(), known.items), ...missing(picks.friends, known.friends)];
  const warning =
    unknown.length > 0 &&
    make("p", { class: "problem" }, "Not known here, and so left out: ", listed(unknown.map(nameOf)), ".");

  const items = known.items
    .map(({ id }) => ({ item: id, rating: run.scale ? picks.items.get(id) : null }))
    .filter(({ rating }) => !run.scale || rating !== null);
  const friends = known.friends.map(({ id }) => id);
  if (!items.length && !friends.length) {
    const first = run.scale ? "Add an item and give it a rating" : "Add something that this person likes";
    return [
      warning,
      make("p", { class: "note" }, `${first}, or add a friend, and recommendations appear here. Nothing is saved.`),
    ];
  }
  const found = await ask("newcomer", { body: { items, friends, k: RECOMMENDED }, signal });
  const entries = found.map((why) => ({
    item: why.item,
    title: titleIn(why, why.item),
    score: why.score,
    why: () => why,
  }));
  const idle = withoutEffect(items, found, run).map((item) => nameOf(pickedTitles.get(item)));
  const tooRare =
    idle.length > 0 &&
    make("p", { class: "problem" }, "Too little is known about ", listed(idle), " to go by. Add something else.");
  const counting = items.length - idle.length;
  if (!counting && !friends.length) return [warning, tooRare];
  const used = [
    counting > 0 && counted(counting, run.scale ? "rating" : "like"),
    friends.length > 0 && counted(friends.length, "friend"),
  ];
  return [
    make("h2", {}, "Recommended for someone new"),
    warning,
    tooRare,
    make("p", { id: "basis" }, "Based on ", listed(nodes(used)), "."),
    notPersonal(found),
    recommendations(entries, { scale: run.scale, ratings: picks.items }, visit),
  ];
}
