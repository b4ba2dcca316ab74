// What is shown for a user: their recommendations or labels, and what those are based on.
const RECOMMENDED = 10;
const ITEMS_LISTED = 50;
const narrow = matchMedia("(max-width: 760px)");

// Each entry has an `item`, a `title`, a `score`, and `why`, which gives its explanation. `visit` is as in start.js.
function recommendations(entries, person, visit) {
  if (!entries.length)
    return make("p", { class: "card" }, "There is nothing left to recommend: this person has every item.");
  const panel = make("div", { id: "why", class: "card" });
  let explaining = new AbortController();

  function open(place) {
    explaining.abort();
    explaining = new AbortController();
    buttons.forEach((button, at) => button.setAttribute("aria-expanded", at === place));
    if (place < 0) return panel.remove();
    buttons[place].after(panel);
    const signal = AbortSignal.any([visit.signal, explaining.signal]);
    return loadInto(panel, signal, async () => explanation(await entries[place].why(signal), person));
  }

  async function choose(place) {
    if (narrow.matches && buttons[place].nextSibling) return open(-1);
    visit.fields.set("why", entries[place].item);
    history.replaceState(null, "", addressOf(visit.fields));
    await open(place);
    if (narrow.matches && buttons[place].nextSibling) buttons[place].scrollIntoView();
  }

  const buttons = entries.map((entry, place) =>
    make(
      "button",
      { onclick: () => choose(place) },
      make("span", { class: "note rank" }, place + 1),
      make("span", { class: "name" }, nameOf(entry.title)),
      // Under ranking, a score means nothing but its place in the order.
      person.scale && make("span", { class: "number" }, entry.score.toFixed(2)),
      make("span", { class: "hint" }, "Why?"),
    ),
  );
  const list = make(
    "ol",
    { id: "recommendations" },
    buttons.map((button) => make("li", {}, button)),
  );
  open(
    Math.max(
      0,
      entries.findIndex((entry) => entry.item === visit.fields.get("why")),
    ),
  );
  const scale = person.scale && `from ${plain(person.scale.low)} to ${plain(person.scale.high)}`;
  return [scale && note(`Each number is the rating that this person is expected to give, ${scale}.`), list];
}

function basis(profile, run) {
  const { friend_count: all, friends_counted: counting } = profile;
  const own = run.labels ? "what is known of this user" : counted(profile.item_count, run.scale ? "rating" : "like");
  const friends =
    counting < all ? `${counting.toLocaleString("en")} of ${counted(all, "friend")}` : counted(all, "friend");
  return [
    all ? `Based on ${own} and ${friends}.` : `Based on ${own}. No friends are on record.`,
    counting < all && " The rest are elsewhere and don't count, since this user's site has no data on them.",
  ];
}

const notPersonal = (answers) =>
  answers[0]?.only_popular &&
  make("p", { class: "problem" }, "That is too little to tell a taste by, so this list is the same for anyone.");

function some(heading, entries, count) {
  const more =
    count > entries.length &&
    make("li", { class: "note" }, `and ${(count - entries.length).toLocaleString("en")} more`);
  return (
    count > 0 && [
      make("h3", {}, heading),
      make(
        "ul",
        { class: "tags" },
        entries.map((each) => make("li", {}, each)),
        more,
      ),
    ]
  );
}

function friendLists(profile) {
  const entry = (friend) => [
    friend.known ? userLink(friend.id) : nameOf(friend.id),
    friend.labels.length > 0 && make("span", { class: "note" }, " label ", listed(friend.labels.map(nameOf))),
  ];
  const those = (counts) => profile.friends.filter((friend) => friend.counts === counts).map(entry);
  return [
    some("Friends who count", those(true), profile.friends_counted),
    some("Friends elsewhere", those(false), profile.friend_count - profile.friends_counted),
  ];
}

function labelsOf(profile, run) {
  const labels = profile.labels.map((label) => make("li", {}, nameOf(label)));
  return make(
    "div",
    { class: "card" },
    make("ul", { id: "labels", class: "tags" }, labels),
    make("p", { id: "basis" }, "This is the model's best guess. ", basis(profile, run)),
    friendLists(profile),
  );
}

async function unknownUser(user, { run, signal }) {
  const similar = user.trim() ? await ask("users", { query: { containing: user }, signal }) : [];
  return [
    make("h2", {}, "There is no user “", nameOf(user), "”"),
    similar.length > 0 &&
      make(
        "p",
        {},
        "Did you mean ",
        similar.slice(0, 5).map((each, at) => [at > 0 && ", ", userLink(each.id)]),
        "?",
      ),
    make(
      "p",
      {},
      "Search for a user above",
      !run.labels && [", or ", make("a", { href: "#view=new" }, "describe someone new")],
      ".",
    ),
  ];
}

async function userResults(user, visit) {
  const { run, signal } = visit;
  const profile = await ask("page/profile", { query: { user }, signal });
  if (!profile) return unknownUser(user, visit);
  if (run.labels) {
    return [
      make("h2", {}, profile.labels.length > 1 ? "Labels for " : "Label for ", nameOf(userName(user))),
      labelsOf(profile, run),
    ];
  }
  const rows = await ask("recommend", { query: { user, k: RECOMMENDED }, signal });
  const entries = rows.map((row) => ({
    ...row,
    why: (signal) => ask("explain", { query: { user, item: row.item }, signal }),
  }));
  const person = {
    name: userName(user),
    scale: run.scale,
    ratings: new Map(profile.items.map((item) => [item.id, item.rating])),
  };
  const items = profile.items
    .slice(0, ITEMS_LISTED)
    .map((item) => [nameOf(item.title), run.scale && make("span", { class: "note" }, ` rated ${plain(item.rating)}`)]);
  return [
    make("h2", {}, "Recommended for ", nameOf(userName(user))),
    make("p", { id: "basis" }, basis(profile, run)),
    notPersonal(rows),
    profile.item_count + profile.friend_count > 0 &&
      make(
        "details",
        { id: "profile" },
        make("summary", {}, run.scale ? "Their ratings and friends" : "Their likes and friends"),
        some(run.scale ? "Ratings" : "Likes", items, profile.item_count),
        friendLists(profile),
      ),
    recommendations(entries, person, visit),
  ];
}
