// Two runs side by side, under headings that stay in view.

import { get } from "../api.js";
import { address, counted, dollars, faint, fill, fold, h, problem, seconds, sessionLink, signed } from "../dom.js";
import { outcomeBadge, stateBadges } from "./labels.js";
import { runPicker } from "./picker.js";

const ROWS_AT_ONCE = 100;
const SWAPS_AT_FIRST = 3;

function ending(session, { outcome, reasons }) {
  return [
    h(
      "div.row",
      {},
      stateBadges(session),
      faint(
        session.mode,
        counted(session.call_count, "call"),
        session.cost != null && dollars(session.cost),
        session.latency && seconds(session.latency),
      ),
    ),
    reasons.length > 0 &&
      h(
        "ul.reasons",
        {},
        reasons.map((reason) => h("li", {}, reason)),
      ),
    !reasons.length && outcome === "success" && session.outcome == null && h("p.faint", {}, "No check found a fault."),
    !reasons.length &&
      session.outcome != null &&
      h("p.faint", {}, "This outcome was logged or labelled, with no reason."),
    !outcome && session.outcome == null && h("p.faint", {}, "Nothing has judged this run."),
  ];
}

function swaps({ swapped, cost_change, latency_change }, changes) {
  const rest = swapped.slice(SWAPS_AT_FIRST);
  const changed = faint(
    cost_change != null && `cost ${signed(cost_change, dollars)}`,
    latency_change && `latency ${signed(latency_change, seconds)}`,
  );
  return h(
    "section.card.swaps",
    {},
    h("div.row", {}, h("h2", {}, "What was swapped"), h("span.push", {}, changed)),
    swapped.length
      ? changes(swapped.slice(0, SWAPS_AT_FIRST))
      : faint("Nothing that the runs show, such as the model, the prompt or the tools."),
    rest.length > 0 && fold("details", `${rest.length} more`, () => changes(rest)),
  );
}

const shapeOf = (view) => [view.a.call_count, view.b.call_count, view.row_count, view.parting_row].join();

// The calls before the first divergence are folded away, so that it is on the first screen with the outcomes.
// The page opens with only the rows that it shows. The others are fetched together, when a fold first needs them.
function calls(opening, names, rowCard) {
  const section = h("div");
  let shape, whole;

  function cards(view, start, end) {
    const next = Math.min(start + ROWS_AT_ONCE, end);
    const rows = view.calls.slice(start - view.offset, next - view.offset);
    return [
      rows.map((row, at) => rowCard(row, names, start + at === view.parting_row)),
      next < end && folded(counted(end - next, "more call"), next, end),
    ];
  }

  function folded(summary, start, end) {
    const box = h("div");
    async function load() {
      fill(box, faint("Loading…"));
      try {
        const view = await (whole ??= get("diff", { a: names[0], b: names[1] }));
        if (shapeOf(view) === shape) fill(box, cards(view, start, end));
        else draw(view, "A run has changed since the page opened. These are the calls as they are now.");
      } catch (error) {
        whole = null;
        fill(box, problem(error), h("button", { onclick: load }, "Try again"));
      }
    }
    return fold("details.more", summary, () => (load(), box));
  }

  function draw(view, notice) {
    shape = shapeOf(view);
    const start = view.parting_row ?? 0;
    const how = view.agree_until_then ? "the same in both runs" : "where no tool call differs";
    return fill(
      section,
      notice && h("p", { role: "status" }, notice),
      view.parting_row == null && h("p", {}, "No divergence: the same calls got the same replies."),
      start > 0 && folded(`${counted(start, "earlier call")}, ${how}`, 0, start),
      cards(view, start, view.row_count),
    );
  }

  return draw(opening);
}

export async function diff({ a, b }) {
  // The rows need the library for differences, which loads while the server aligns the runs.
  const [view, { both, changes, rowCard }] = await Promise.all([
    get("diff", { a, b, limit: ROWS_AT_ONCE }),
    import("./diff-rows.js"),
  ]);
  const names = [a, b];
  const runs = [view.a, view.b];
  const heading = (n) =>
    h(
      "div.row",
      {},
      h("strong.clipped", { title: names[n] }, `${"AB"[n]}: `, sessionLink(names[n])),
      outcomeBadge(view.outcomes[n].outcome ?? runs[n].outcome),
    );
  const picker = (n) =>
    runPicker(
      `Another run as ${"AB"[n]}`,
      runs[n],
      names,
      (name) => (location.hash = address("diff", { a, b, ["ab"[n]]: name })),
    );
  return [
    h("h1", {}, "Two runs, side by side"),
    h(
      "div.diff",
      {},
      h("div.card.headings", {}, both(heading)),
      h(
        "section.card.endings",
        {},
        both((n) => ending(runs[n], view.outcomes[n])),
        both(picker),
      ),
      swaps(view, changes),
      calls(view, names, rowCard),
    ),
  ];
}
