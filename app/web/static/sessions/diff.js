// Two runs side by side, under headings that stay in view.

import { get } from "../api.js";
import {
  address,
  badge,
  counted,
  dollars,
  effectBadge,
  faint,
  fold,
  h,
  link,
  seconds,
  sessionLink,
  signed,
  sourceBadge,
} from "../dom.js";
import { outcomeBadge, problemBadge, stateBadges } from "./labels.js";
import { runPicker } from "./picker.js";
import { markedWords } from "./words.js";

const ROWS_AT_ONCE = 100;
const SWAPS_AT_FIRST = 3;
const CHANGES = { "only in a": "only in A", "only in b": "only in B" };

const both = (make) =>
  h(
    "div.sides",
    {},
    [0, 1].map((n) => h("div", {}, make(n))),
  );

function changes(list) {
  return list.map(({ field, before, after, whole }) => {
    const marked = markedWords(...(whole ?? [before, after]));
    return [h("div.field", {}, h("code", {}, field)), both((n) => h("pre", {}, marked[n]))];
  });
}

// A part that counts as the same is not marked, although made-up ids and times may differ in it.
function texts(row, part) {
  const [before, after] = row.sides.map((side) => side?.[part] ?? "");
  if (!before && !after) return null;
  const differs = row.differences.some(({ field }) => field.startsWith(part === "sent" ? "request" : "reply"));
  const shown = differs ? markedWords(before, after) : [before, after];
  const label = part === "sent" ? "Arguments" : "Result";
  return both((n) => [before, after][n] && [row.call !== "model" && faint(label), h("pre", {}, shown[n])]);
}

function sides(row, names) {
  const heading = (n, side = row.sides[n], call = [row.a, row.b][n]) =>
    side
      ? h(
          "div.row",
          {},
          link(`Call ${call}`, "session", { name: names[n], call }),
          sourceBadge(row.sources[n]),
          problemBadge(side.problem),
          effectBadge(side),
        )
      : faint("No such call");
  const note = (n, side = row.sides[n]) => side?.note && row.sources[n] !== "rejected" && h("pre.note", {}, side.note);
  return [both(heading), texts(row, "sent"), texts(row, "got"), both(note)];
}

function rowCard(row, names, isFirst) {
  const title = [
    h("strong", {}, row.call),
    " ",
    badge(row.change === "same" ? "same" : "different", CHANGES[row.change] ?? row.change),
  ];
  const looksSame = ["sent", "got"].every((part) => row.sides[0]?.[part] === row.sides[1]?.[part]);
  if (row.change === "same")
    return h(
      "article.card.same",
      {},
      fold("details", [title, " ", faint(`calls ${row.a} and ${row.b}`)], () => sides(row, names)),
    );
  return h(
    isFirst ? "article.card.marked" : "article.card",
    {},
    h("div.row", { "data-opens-here": isFirst && "nearest" }, title, isFirst && h("strong", {}, "◆ First divergence")),
    sides(row, names),
    row.differences.length > 0 &&
      fold(
        "details",
        `${counted(row.differences.length, "difference")} by field`,
        () => changes(row.differences),
        isFirst && looksSame,
      ),
  );
}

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

function swaps({ swapped, cost_change, latency_change }) {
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

// The calls before the first divergence are folded away, so that it is on the first screen with the outcomes.
function calls({ calls, first_divergence: parted, divergence }, names) {
  // Where each run made a call that the other did not, the divergence has two rows, and starts at the earlier.
  const isParted = (row) => (row.a === parted.a && row.b === parted.b) || (row.a && row.a === divergence?.before_call);
  const first = parted && calls.find(isParted);
  const cards = (rows) => [
    rows.slice(0, ROWS_AT_ONCE).map((row) => rowCard(row, names, row === first)),
    rows.length > ROWS_AT_ONCE &&
      fold("details.more", counted(rows.length - ROWS_AT_ONCE, "more call"), () => cards(rows.slice(ROWS_AT_ONCE))),
  ];
  if (!first) return [h("p", {}, "No divergence: the same calls got the same replies."), cards(calls)];
  const earlier = calls.slice(0, calls.indexOf(first));
  const how = earlier.every((row) => row.change === "same") ? "the same in both runs" : "where no tool call differs";
  return [
    earlier.length > 0 &&
      fold("details.more", `${counted(earlier.length, "earlier call")}, ${how}`, () => cards(earlier)),
    cards(calls.slice(earlier.length)),
  ];
}

export async function diff({ a, b }) {
  const view = await get("diff", { a, b });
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
      swaps(view),
      calls(view, names),
    ),
  ];
}
