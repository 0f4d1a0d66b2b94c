// The log's filters. They live in the page's address, so that a view can be bookmarked or sent on.

import { $, el, getJson, patch } from "./page.js";

const MOST_SUGGESTIONS = 500; // more make typing slow

export const nameWords = (label) => label.replaceAll("_", " ");

// `idlerKey` is the idler whose page this is, if any.
// `changed` is called whenever the address changes.
export function openFilters(idlerKey, changed) {
  const form = $("filters");
  const fields = [...form.elements].filter(({ name }) => name && !(name in idlerKey));
  for (const label of form.querySelectorAll(".site-wide")) label.hidden = "idler" in idlerKey;
  let idlers = {};

  function current() {
    const query = new URLSearchParams(location.search);
    const names = [...fields.map(({ name }) => name), "before"];
    return Object.fromEntries(
      names.map((name) => [name, query.get(name)]).filter(([, value]) => value),
    );
  }

  function fill() {
    const values = current();
    for (const field of fields) {
      const value = values[field.name] ?? "";
      if (field.options) offer(field, [value]);
      if (field.type === "checkbox") field.checked = Boolean(value);
      else if (field.value !== value && field !== document.activeElement) field.value = value;
    }
    $("clear").hidden = !fields.some(({ name }) => values[name]);
    const names = values.conveyor ? (idlers[values.conveyor] ?? []) : Object.values(idlers).flat();
    patch(
      $("idler-names"),
      [...new Set(names)].slice(0, MOST_SUGGESTIONS).map((value) => el("option", { value })),
    );
  }

  function go(values) {
    const query = new URLSearchParams({ ...idlerKey, ...values }).toString();
    if (query === location.search.slice(1)) return;
    history.pushState(null, "", query ? `?${query}` : location.pathname);
    fill();
    changed();
  }

  async function loadChoices() {
    const choices = await getJson("api/choices");
    idlers = choices.idlers;
    offer(form.elements.conveyor, Object.keys(idlers));
    offer(form.elements.label, choices.labels, nameWords);
    fill();
  }

  form.onchange = form.onsubmit = (event) => {
    event.preventDefault();
    const given = fields.filter((field) =>
      field.type === "checkbox" ? field.checked : field.value.trim(),
    );
    // A year that is still being typed, such as 0002, is out of range and so is not sent.
    if (form.checkValidity())
      go(Object.fromEntries(given.map(({ name, value }) => [name, value.trim()])));
  };
  $("clear").onclick = () => go({});
  addEventListener("popstate", () => {
    document.activeElement.blur();
    fill();
    changed();
  });
  fill();
  loadChoices().catch(() => {}); // the log itself says why the history cannot be read

  return { current, go };
}

function offer(menu, values, words = (value) => value) {
  const present = new Set([...menu.options].map(({ value }) => value));
  menu.append(
    ...values
      .filter((value) => !present.has(value))
      .map((value) => el("option", { value }, words(value))),
  );
}
