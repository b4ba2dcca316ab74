// The address says what is shown, so a link, a reload and Back all take the same path: `show`.
let run;
let pickers = [];
let visiting = new AbortController();

async function describeRun(signal) {
  const [about, { ratings }] = await Promise.all([ask("about", { signal }), ask("page/offer", { signal })]);
  const [low, high] = [ratings[0], ratings.at(-1)];
  const labels = about.task === "classification";
  $("tagline").textContent = labels
    ? `Predicted labels for ${counted(about.users, "user")}.`
    : `Recommendations for ${counted(about.users, "user")}, and why.`;
  fill(
    $("report"),
    about.summary.map((line) => make("li", {}, line)),
  );
  $("tabs").hidden = labels;
  $("about").hidden = false;
  return {
    labels,
    example: about.example_user,
    scale: ratings.length ? { low, high, width: high - low, choices: ratings } : null,
  };
}

function addPickers() {
  const showUser = ({ id }, input) => {
    if (narrow.matches) input.blur(); // the phone's keyboard would cover the results
    location.hash = addressOf({ user: id });
  };
  const itemLabel = run.scale ? "Add an item to rate" : "Add something that they like";
  const boxes = [
    { id: "user", noun: "user", label: "Find a user", action: "Show", onPick: showUser },
    { id: "item", noun: "item", label: itemLabel, action: "Add", onPick: pickItem },
    { id: "friend", noun: "user", label: "Add a friend (optional)", action: "Add", onPick: pickFriend },
  ];
  pickers = boxes.map(picker);
  boxes.forEach(({ id }, at) => $(`${id}-controls`).prepend(pickers[at].form));
}

// Each tab leads back to what it showed last.
function showTab(current, fields) {
  for (const tab of ["user", "new"]) {
    if ($(`${tab}-controls`).hidden && tab === current) pickers.forEach((each) => each.clear());
    $(`${tab}-controls`).hidden = tab !== current;
    $(`${tab}-tab`).setAttribute("aria-current", tab === current && "page");
  }
  $(`${current}-tab`).href = addressOf(fields);
  $("controls").hidden = false;
}

function show() {
  visiting.abort();
  const { signal } = (visiting = new AbortController());
  const fields = takeTokenFromAddress();
  $("unlock").hidden = true;
  loadInto($("results"), signal, async () => {
    run ??= await describeRun(signal);
    if (!pickers.length) addPickers();
    const visit = { run, fields, signal };
    const isNew = fields.get("view") === "new" && !run.labels;
    if (!run.example) return note("This model has no users.");
    if (!isNew && !fields.has("user")) {
      fields.set("user", run.example);
      history.replaceState(null, "", addressOf(fields));
    }
    showTab(isNew ? "new" : "user", fields);
    document.title = `${isNew ? "Someone new" : fields.get("user")} · fedsocial`;
    return isNew ? newcomerResults(visit) : userResults(fields.get("user"), visit);
  });
}

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  const pasted = $("token").value.trim();
  keepToken(new URLSearchParams(pasted.split("#")[1]).get("token") ?? pasted);
  $("unlock").reset();
  show();
};
shareTokenBetweenTabs(show);
addEventListener("hashchange", show);
show();
