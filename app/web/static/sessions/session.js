// One session: how it went, what it would have done, and a page of its calls beside their outline.

import { get, sessionPath, watch } from "../api.js";
import {
  address,
  arrange,
  button,
  counted,
  dollars,
  effectBadge,
  faint,
  fill,
  fold,
  h,
  link,
  pager,
  seconds,
  sourceBadge,
  when,
} from "../dom.js";
import { outcomeBox } from "../review/outcome.js";
import { outcomeBadge, problemBadge, stateBadges } from "./labels.js";
import { outline } from "./outline.js";
import { runPicker } from "./picker.js";

const PAGE = 50;
const WRITES_AT_FIRST = 8;

const facts = (view) => [
  outcomeBadge(view.outcome),
  stateBadges(view),
  faint(
    view.mode,
    counted(view.call_count, "call"),
    "cost" in view && `cost ${dollars(view.cost)}`,
    view.latency && `${seconds(view.latency)} in calls`,
    view.task && `task ${view.task}`,
    `family ${view.family}`,
    ...Object.entries(view.tags).map((pair) => pair.join("=")),
    when(view.started),
  ),
];

function wouldHaveDone(name, writes, earlier) {
  const line = (each) =>
    h(
      "div.write",
      {},
      h(
        "div.row",
        {},
        link(`Call ${each.number}`, "session", { name, call: each.number }),
        each.source !== "rejected" && sourceBadge(each.source),
        problemBadge(each.problem),
        effectBadge(each),
      ),
      h("code", {}, each.call),
    );
  const rest = writes.slice(WRITES_AT_FIRST);
  return h(
    "section.card.marked.held",
    {},
    h("h2", {}, "Would have done"),
    faint(`${counted(writes.length, "write")} that did not reach the real system`),
    writes.slice(0, WRITES_AT_FIRST).map(line),
    rest.length > 0 &&
      fold("details", `${rest.length} more`, () => rest.map(line), earlier?.querySelector("details")?.open),
  );
}

// Gives the element that was made for a key last time, unless its data has changed. So what a reader opened stays open.
function keeper() {
  const kept = new Map();
  return (key, data, make) => {
    const json = JSON.stringify(data);
    if (kept.get(key)?.json !== json) kept.set(key, { json, made: make(kept.get(key)?.made) });
    return kept.get(key).made;
  };
}

// The call that the reader is at. Going to one on this page loads nothing.
function positionIn(name, page, call) {
  const position = {
    call,
    mark() {
      for (const each of page.querySelectorAll(".call"))
        each.classList.toggle("marked", each.id === `call-${position.call}`);
      for (const each of page.querySelectorAll("[data-call]"))
        each.ariaCurrent = `${+each.dataset.call === position.call}`;
      return page.querySelector(".call.marked");
    },
    go(number) {
      const place = address("session", { name, call: (position.call = number) });
      const card = position.mark();
      if (!card) return location.assign(place);
      history.replaceState(null, "", place);
      card.scrollIntoView({ block: "start" });
      page.querySelector(".lines").scrollTop = page.querySelector(`[data-call="${number}"]`).offsetTop - 100;
      return card;
    },
  };
  return position;
}

const actions = (view) =>
  h(
    "div.row",
    {},
    button("What if…", "what-if", { name: view.name }, ".primary"),
    view.recording
      ? button("Compare with its recording", "diff", { a: view.recording, b: view.name })
      : button("Its runs", "sessions", { recording: view.name }),
    runPicker(
      "Another run of this task",
      view,
      [view.name],
      (b) => (location.hash = address("diff", { a: view.name, b })),
    ),
    link("Compare with any other", "sessions", { pick: view.name }),
  );

export async function session(
  { name, call, offset = call ? Math.floor((call - 1) / PAGE) * PAGE : 0 },
  signal,
  reload,
) {
  const load = () => get(sessionPath(name), { offset, limit: PAGE });
  // The cards need the Markdown library, which loads while the server reads the session.
  const [first, { callCard, message }] = await Promise.all([load(), import("./calls.js")]);
  const head = h("p.row.facts");
  const side = h("aside.outline.card", { "aria-label": "Outline" });
  const cards = h("div");
  const page = h("div.trace", {}, side, cards);
  const position = positionIn(name, page, +(call ?? offset));
  const keep = keeper();
  const draw = (view) => {
    const { would_have_done: held, last_messages: last } = view;
    fill(head, facts(view));
    arrange(
      cards,
      held.length > 0 && keep("held", held, (earlier) => wouldHaveDone(name, held, earlier)),
      view.calls.map((each) => [
        keep(`before ${each.number}`, [each.new_messages], () => (each.new_messages ?? []).map(message)),
        keep(each.number, each, (earlier) => callCard(name, each, earlier)),
      ]),
      keep("last", last, () => last.map(message)),
      view.call_count + last.length === 0 && h("p.card", {}, "No call has reached Elsewise in this session."),
      pager("session", { name }, +offset, PAGE, view.call_count),
    );
    const scrolled = side.querySelector(".lines")?.scrollTop;
    fill(side, outline(view, position), pager("session", { name }, +offset, PAGE, view.call_count));
    if (scrolled) side.querySelector(".lines").scrollTop = scrolled;
    position.mark();
  };
  watch(signal, first, load, draw, (view) => view.is_open);
  position.mark()?.setAttribute("data-opens-here", "start");
  return [h("h1", {}, name), head, actions(first), outcomeBox(first, reload), page];
}
