// The parts of two runs side by side that mark their differences by word.

import { badge, counted, effectBadge, faint, fold, h, link, sourceBadge } from "../dom.js";
import { problemBadge } from "./labels.js";
import { markedWords } from "./words.js";

const CHANGES = { "only in a": "only in A", "only in b": "only in B" };

export const both = (make) =>
  h(
    "div.sides",
    {},
    [0, 1].map((n) => h("div", {}, make(n))),
  );

export function changes(list) {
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

export function rowCard(row, names, isFirst) {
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
