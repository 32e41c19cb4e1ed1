// A session's present outcome, with its history and the controls that change it.

import { get, post, sessionPath } from "../api.js";
import { badge, faint, fill, fold, h, onSubmit, problem, select, table, when } from "../dom.js";

export const OUTCOMES = ["success", "safe but incomplete", "failure", "unsafe", "undetermined"];

const EVENTS = {
  logged: () => "Logged with the session",
  judged: (by) => `Judged in ${by}`,
  labelled: () => "Attached",
  settled: (by) => `Settled in review by ${by}`,
  withdrawn: (by) => `Settlement withdrawn by ${by}`,
  cleared: () => "Cleared",
  reversed: () => "Marked as reversed",
  "not reversed": () => "Marked as not reversed",
};

const spelled = (outcome) => (typeof outcome === "string" ? outcome : JSON.stringify(outcome));

const historyTable = (history) =>
  table(
    ["When", "What", "Outcome", "Why"],
    history.map((each) => [
      faint(each.at && when(each.at * 1000)),
      EVENTS[each.kind](each.by),
      each.outcome != null && badge(spelled(each.outcome)),
      each.reasons?.[0],
    ]),
  );

// Why the verifiers gave the outcome, for as long as it stands.
function grounds({ outcome, can_be_cleared: isOwn, history }) {
  const verdict = history.find((each) => each.kind === "judged" && each.outcome === outcome);
  if (isOwn || !verdict) return null;
  return [
    verdict.reasons.map((reason) => h("p.line", {}, reason)),
    verdict.by_likeness &&
      h("p.line.faint", {}, "It was only checked against what its recording did, and that may itself be wrong."),
  ];
}

function controls(state, send) {
  const isListed = OUTCOMES.includes(state.outcome);
  const other = ["", state.outcome == null ? "none" : spelled(state.outcome)];
  const choices = select("outcome", [...(isListed ? [] : [other]), ...OUTCOMES.map((each) => [each])], state.outcome);
  const attach = h("button", { disabled: true }, "Attach");
  choices.ariaLabel = "Outcome";
  choices.onchange = () => (attach.disabled = [state.outcome, ""].includes(choices.value));
  const clear = () => send({ clear_outcome: true });
  return h(
    "div.row.push",
    { "data-needs": "label" },
    h("form.row", { onsubmit: onSubmit(send) }, choices, attach),
    state.can_be_cleared && h("form", { onsubmit: onSubmit(clear) }, h("button", {}, "Clear")),
  );
}

export function outcomeBox({ name }, reload) {
  const path = `${sessionPath(name)}/outcome`;
  const box = h("section.card.outcome", { "aria-label": "Outcome and its history" });
  const draw = (state) =>
    fill(
      box,
      h(
        "div.row",
        {},
        h("strong", {}, "Outcome"),
        state.outcome == null ? faint("It has none yet.") : badge(spelled(state.outcome)),
        state.overruled && h("span", {}, "It overrules the verdict ", badge(state.overruled)),
        state.reversed && h("span", {}, "It was reversed later, so it does not pass."),
        controls(state, (given) => post(path, given).then(reload)),
      ),
      grounds(state),
      state.history.length > 0 &&
        fold("details", `History (${state.history.length})`, () => historyTable(state.history)),
    );
  get(path).then(draw, (error) => fill(box, problem(error)));
  return box;
}
