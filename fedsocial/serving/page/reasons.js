// Why an item is recommended: a sentence, a drawing and the figures, all from the shares of its score.
const DRAWN = 6;
const NAMED_IN_SENTENCE = 3;
const WORTH_NAMING = 0.2; // of the strongest reason
const NOTICEABLE = 0.0125; // of the scale of ratings: 0.05 stars of 1 to 5
const THICKEST = 14;
const THICKEST_RATING = 0.125; // of the scale. A smaller share gets a thinner line, even if it is the largest

// The API's parts that belong to no item and no friend, by how their names begin.
const BASES = [
  { begins: "what is usual", role: "usual", title: "Starting point", detail: "usual for item and person" },
  { begins: "the item's popularity", role: "popularity", title: "Popularity", detail: "how many people like it" },
  { begins: "corrections", role: "other", title: "Other adjustments", detail: "" },
];

const titleIn = (why, item) => (Object.hasOwn(why.titles, item) ? why.titles[item] : item);
const total = (parts) => parts.reduce((sum, part) => sum + part.share, 0);

// `person` has the `name` (none for someone new), the `ratings` that are known by item, and the run's `scale`, if any.
function reasonsOf(why, person) {
  const described = (part) => {
    if (part.kind === "friend") return { role: "friend", title: userName(part.name), detail: "a friend" };
    if (part.kind !== "item")
      return BASES.find((base) => part.name.startsWith(base.begins)) ?? { role: "rest", title: part.name };
    const rating = person.ratings.get(part.name);
    const detail = !person.scale ? "liked" : rating == null ? "rated" : `rated ${plain(rating)}`;
    return { role: "item", title: titleIn(why, part.name), detail };
  };
  return why.parts
    .map((part) => ({ ...part, ...described(part) }))
    .sort((a, b) => Math.abs(b.share) - Math.abs(a.share));
}

// The strongest few that point one way, as "ann likes A and B, and is friends with C".
function because(reasons, person, sign, least) {
  const pointing = reasons.filter(
    (each) => ["item", "friend", "popularity"].includes(each.role) && sign * each.share > least,
  );
  const named = pointing.filter((each) => each.share / pointing[0].share >= WORTH_NAMING).slice(0, NAMED_IN_SENTENCE);
  const verbs = { item: person.scale ? "rated " : "likes ", friend: "is friends with " };
  const roles = [...new Set(named.map((each) => each.role))];
  const clauses = roles.map((role, at) => {
    if (role === "popularity") return "how many people like it";
    const names = named.filter((each) => each.role === role).map((each) => make("strong", {}, nameOf(each.title)));
    const needsSubject = at === 0 || roles[at - 1] === "popularity";
    return [needsSubject && [person.name ? nameOf(person.name) : "this person", " "], verbs[role], listed(names)];
  });
  return clauses.length > 0 && clauses.map((clause, at) => [at > 0 && ", and ", clause]);
}

function rankingSentence(reasons, person) {
  const raising = because(reasons, person, 1, 0);
  return raising
    ? ["What counts most: ", raising, "."]
    : "Nothing speaks for it in particular. It is the best of what is left.";
}

function ratingSentence(why, reasons, person) {
  const usual = total(reasons.filter((each) => each.role === "usual"));
  const change = why.score - usual;
  const least = NOTICEABLE * person.scale.width;
  const start = `Going by how others rate it, and how generous this person is, it would get ${usual.toFixed(2)}. `;
  if (usual > person.scale.high && why.score === person.scale.high)
    return [start, `The scale ends at ${plain(why.score)}.`];
  if (Math.abs(change) < least) return [start, "Their own taste and their friends change that very little."];
  const cause = because(reasons, person, Math.sign(change), 0);
  return [
    start,
    `That ${change > 0 ? "rises" : "falls"} to ${why.score.toFixed(2)}`,
    cause && [", above all because ", cause],
    ".",
  ];
}

function drawnRows(reasons) {
  const single = reasons.filter((each) => !["usual", "rest"].includes(each.role) && Math.abs(each.share) >= 0.005);
  const rows = single.slice(0, DRAWN);
  const rest = reasons.filter((each) => each.role !== "usual" && !rows.includes(each));
  const together = { role: "rest", title: "Everything else", detail: "smaller reasons, added up", share: total(rest) };
  return [
    ...reasons.filter((each) => each.role === "usual"),
    ...rows,
    ...(Math.abs(together.share) >= 0.005 ? [together] : []),
  ];
}

// The names are ordinary text beside the lines, so they keep their size on any screen.
function drawing(rows, person) {
  // A sum of many, or the starting point, is not one reason, and its line would outshout those that are.
  const isReason = (row) => !["usual", "rest"].includes(row.role);
  const strongest = Math.max(
    ...rows.filter(isReason).map((row) => Math.abs(row.share)),
    THICKEST_RATING * (person.scale?.width ?? 0),
  );
  const tone = (row) => (!isReason(row) ? "neutral" : row.share < 0 ? "down" : "up");
  const lines = rows.map((row, at) =>
    make("path", {
      class: tone(row),
      d: `M 0 ${at + 0.5} C 0.55 ${at + 0.5}, 0.45 ${rows.length / 2}, 1 ${rows.length / 2}`,
      "stroke-width": isReason(row) ? Math.max(1, (THICKEST * Math.abs(row.share)) / strongest) : 1.5,
    }),
  );
  const entries = rows.map((row) =>
    make(
      "li",
      {},
      make("span", { class: "name" }, nameOf(row.title), make("span", { class: "note" }, row.detail)),
      make("span", { class: `number ${tone(row)}` }, row.role === "usual" ? row.share.toFixed(2) : signed(row.share)),
    ),
  );
  const svg = make("svg", { viewBox: `0 0 1 ${rows.length}`, preserveAspectRatio: "none", "aria-hidden": true }, lines);
  return make("div", { class: "drawing" }, make("ul", {}, entries), make("div", { class: "lines" }, svg));
}

function figures(why, reasons) {
  const number = (text) => make("td", { class: "number" }, text);
  const row = (each) =>
    make(
      "tr",
      {},
      make("td", {}, nameOf(each.title), each.role === "friend" && ", a friend"),
      number(each.share.toFixed(3)),
      number(each.attention == null ? "" : `${(100 * each.attention).toFixed(1)}%`),
    );
  const head = make(
    "tr",
    {},
    ["Reason", "Share", "Attention"].map((heading) => make("th", {}, heading)),
  );
  return make(
    "details",
    {},
    make("summary", {}, "All the figures"),
    note(
      `The shares add up to the score, ${why.score.toFixed(3)}. Attention is how closely the model looks at something, whichever item it scores. It doesn't say what counted here.`,
    ),
    make("table", {}, make("thead", {}, head), make("tbody", {}, reasons.map(row))),
  );
}

function explanation(why, person) {
  const reasons = reasonsOf(why, person);
  const rows = drawnRows(reasons);
  const key = [
    make("span", { class: "up" }, "Green\u00a0(+)"),
    " speaks for it, and ",
    make("span", { class: "down" }, "orange\u00a0(−)"),
    " against.",
  ];
  return [
    make("h3", {}, "Why ", nameOf(titleIn(why, why.item)), "?"),
    make(
      "p",
      { class: "sentence" },
      person.scale ? ratingSentence(why, reasons, person) : rankingSentence(reasons, person),
    ),
    rows.length > 1 && [drawing(rows, person), note("The thicker a solid line, the more it counted. ", key)],
    figures(why, reasons),
  ];
}
