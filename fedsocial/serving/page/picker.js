// A search box with its own list of matches, after the ARIA combobox pattern. Only what the server knows can be picked.
const ID_LENGTH = 1000;
const sameName = new Intl.Collator("en", { sensitivity: "base" });

// The match that the text names beyond doubt, if there is one.
function exactMatch(text, matches) {
  const tests = [
    (match) => match.title === text,
    (match) => match.title === text.trim(),
    (match) => sameName.compare(match.title, text.trim()) === 0,
    (match) => match.id === text.trim(),
  ];
  const equal = tests.map((test) => matches.filter(test)).find((found) => found.length);
  return equal?.length === 1 ? equal[0] : undefined;
}

function optionText(match, matches, text) {
  const hasNamesake = matches.some((other) => other !== match && sameName.compare(other.title, match.title) === 0);
  const foundById = text.trim() && match.id.includes(text.trim());
  const needsId = match.id !== match.title && (hasNamesake || foundById);
  return [nameOf(match.title), needsId && make("span", { class: "note" }, " id ", nameOf(match.id))];
}

// `noun` is "user" or "item".
function picker({ id, noun, label, action, onPick }) {
  let matches = [];
  let active = -1;
  let searching = new AbortController();
  const list = make("ul", { id: `${id}-matches`, role: "listbox", "aria-label": "Matches", hidden: "" });
  const message = make("p", { id: `${id}-message`, class: "problem", role: "status" });
  const input = make("input", {
    id,
    role: "combobox",
    placeholder: "Type a name",
    maxlength: ID_LENGTH,
    autocomplete: "off",
    autocapitalize: "off",
    autocorrect: "off",
    spellcheck: "false",
    "aria-autocomplete": "list",
    "aria-controls": list.id,
    "aria-expanded": false,
  });

  function highlight(place) {
    active = place;
    [...list.children].forEach((option, at) => option.setAttribute("aria-selected", at === place));
    input.setAttribute("aria-activedescendant", list.children[place]?.id ?? "");
    list.children[place]?.scrollIntoView({ block: "nearest" });
  }

  function offer(found, text) {
    matches = found;
    const option = (match, at) =>
      make("li", { id: `${id}-${at}`, role: "option", onclick: () => pick(match) }, optionText(match, found, text));
    fill(list, found.map(option));
    list.hidden = !found.length;
    list.scrollTop = 0;
    input.setAttribute("aria-expanded", found.length > 0);
    highlight(-1);
  }

  function close() {
    searching.abort();
    offer([]);
  }

  function clear() {
    close();
    input.value = message.textContent = "";
  }

  function pick(match) {
    clear();
    onPick(match, input);
  }

  async function search({ submitted = false } = {}) {
    searching.abort();
    const { signal } = (searching = new AbortController());
    const text = input.value;
    highlight(-1);
    try {
      const found = await ask(`${noun}s`, { query: { containing: text }, signal });
      if (signal.aborted) return;
      const exact = submitted && exactMatch(text, found);
      if (exact) return pick(exact);
      offer(found, text);
      if (!found.length) fill(message, `There is no ${noun} like “`, nameOf(text.trim()), "”. Try a part of the name.");
      else fill(message, submitted && `Choose the ${noun} that you mean from the list.`);
    } catch (error) {
      if (signal.aborted) return;
      offer([]);
      fill(message, error.message);
    }
  }

  function submit(event) {
    event.preventDefault();
    input.focus();
    if (active >= 0) pick(matches[active]);
    else search({ submitted: true });
  }

  input.oninput = input.onclick = () => search();
  input.onblur = close;
  input.onkeydown = (event) => {
    if (event.key === "Escape") close();
    if (event.isComposing || !["ArrowDown", "ArrowUp"].includes(event.key)) return;
    event.preventDefault();
    if (!matches.length) search();
    else
      highlight(event.key === "ArrowDown" ? (active + 1) % matches.length : (active > 0 ? active : matches.length) - 1);
  };
  // The box keeps the focus, or it would close the list before the click on a match arrives.
  list.onmousedown = (event) => event.preventDefault();

  const field = make("div", { class: "field" }, input, make("button", {}, action), list);
  const form = make("form", { onsubmit: submit }, make("label", { for: id }, label), message, field);
  return { form, clear };
}
