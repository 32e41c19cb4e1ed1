// The list of sessions.

import { get, watch } from "../api.js";
import {
  address,
  button,
  code,
  counted,
  faint,
  field,
  fill,
  h,
  link,
  onSubmit,
  pager,
  select,
  sessionLink,
  table,
  when,
} from "../dom.js";
import { outcomeBadge, stateBadges } from "./labels.js";

const PAGE = 50;
const MODES = ["record", "import", "shadow", "replay", "emulate", "sandbox"];

// The names that are ticked for comparing. They outlast a search and a turn of the page.
let picked = [];

const quoted = (word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);

function firstSteps(path) {
  const store = `--store ${quoted(path)}`;
  return h(
    "div.card",
    {},
    h("h2", {}, "Record your first session"),
    h("p", {}, "Run your agent through Elsewise. It will show here as it runs."),
    code(`elsewise record ${store} --session first -- python agent.py`),
    h("p", {}, "Or bring the logs that you have:"),
    code(`elsewise import ${store} transcripts.jsonl`),
    h("p", {}, "Or try the demo, which needs no key:"),
    code(`elsewise demo ${store}`),
  );
}

function showPicked(bar, list) {
  const [a, b] = picked;
  for (const box of list.querySelectorAll("input")) box.checked = picked.includes(box.value);
  bar.hidden = !a;
  fill(
    bar,
    h("span.names", {}, b ? `${a} and ${b}` : `${a}: tick another run to compare it with.`),
    b ? button("Compare", "diff", { a, b }, ".primary") : null,
    h("button", { onclick: () => ((picked = []), showPicked(bar, list)) }, "Clear"),
  );
}

const row = (each) => [
  h("input", { type: "checkbox", value: each.name, "aria-label": `Pick ${each.name}` }),
  [sessionLink(each.name), each.input && h("div.faint.input", { title: each.input }, each.input)],
  h("div.row", {}, outcomeBadge(each.outcome), stateBadges(each)),
  [each.mode, h("div.faint.clipped", { title: each.model }, each.model)],
  each.call_count,
  [h("div.clipped", { title: each.task }, each.task), h("div.faint.clipped", { title: each.family }, each.family)],
  faint(when(each.started)),
];

function searchForm(fields, families) {
  const any = (values) => [["", "Any"], ...values.map((each) => [each])];
  const { task, recording } = fields;
  const go = (given) => (location.hash = address("sessions", { task, recording, ...given }));
  return [
    h(
      "form.row.end",
      { role: "search", onsubmit: onSubmit(go) },
      field("Name, task, tag or input", h("input", { type: "search", name: "q", value: fields.q }), ".grow"),
      field("Family", select("family", any(families), fields.family)),
      field("Mode", select("mode", any(MODES), fields.mode)),
      h("button", {}, "Search"),
    ),
    (task ?? recording) &&
      h("p", {}, `Only the runs of ${task ? "the task " : ""}${task ?? recording}. `, link("Show all", "sessions")),
  ];
}

export async function sessions({ pick, ...fields }, signal) {
  const load = () => get("sessions", { ...fields, limit: PAGE });
  const [{ families }, first] = await Promise.all([get("me"), load()]);
  const { offset = 0, ...filters } = fields;
  if (pick) picked = [pick];
  const tick = ({ target: { value, checked } }) => {
    picked = checked ? [...picked, value].slice(-2) : picked.filter((name) => name !== value);
    showPicked(bar, list);
  };
  const bar = h("div.picked.card.row", { role: "group", "aria-label": "Picked runs" });
  const list = h("div.sessions", { onchange: tick });
  watch(signal, first, load, ({ total, sessions, store }) => {
    if (!total) fill(list, store ? firstSteps(store) : h("p", {}, "No session matches."));
    else
      fill(
        list,
        faint(counted(total, "session"), total > 1 && "tick two to compare them"),
        table(["Pick", "Name and input", "Outcome", "Mode", "Calls", "Task", "Started"], sessions.map(row)),
        pager("sessions", filters, +offset, PAGE, total),
      );
    showPicked(bar, list);
  });
  return [h("h1", {}, "Sessions"), searchForm(fields, families), list, bar];
}
