// What real calls show of a family's systems: the result of `elsewise world`.

import { get } from "../api.js";
import { address, badge, code, counted, faint, field, fill, fold, h, problem, select, table } from "../dom.js";
import { accuracyOf, mistakesLink } from "./backtest.js";

// The upstream of tools that have no address, such as imported ones.
const BY_NAME = "tools";

const command = (text) => h("code", {}, text);
const quoted = (word) => (/^[\w.-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const withFamily = (text, family) => command(family === "default" ? text : `${text} --family ${quoted(family)}`);

function advice({ family, reads_wanted: reads, recordings_wanted: writes, tools }) {
  const read = (each) => h("li", {}, command(`${each.tool} ${JSON.stringify(each.arguments)}`), " ", faint(each.why));
  const parts = [
    writes.length > 0 && [
      h("p.line", {}, "A recording that uses one of these writes would help most:"),
      h("p.row.under", {}, writes.map(command)),
    ],
    reads.length > 0 && [
      h(
        "p.line",
        {},
        "These reads would help most. ",
        command("elsewise record --widen 50"),
        " adds them to a real run.",
      ),
      h("ul", {}, reads.map(read)),
    ],
    !tools.some((each) => each.scores.length) &&
      h("p.line", {}, "No tool has a score yet. ", withFamily("elsewise backtest", family), " measures each."),
  ].filter(Boolean);
  return h(
    "section.card.marked",
    {},
    h("h2", {}, "What to record next"),
    parts.length ? parts : h("p.line", {}, "No read or write stands out as missing."),
  );
}

const typeRow = (each) => [
  each.type,
  each.keys.join(", ") || "–",
  each.records.toLocaleString(),
  each.complete ? `yes, by ${each.listed_by.join(", ")}` : faint("not known"),
];

const program = (each) => [
  h("div", {}, faint({ reply: "Its reply", error: "Its error" }[each.gives] ?? `Its effect on ${each.gives}`)),
  code(
    [each.rule, each.new_id && `new id: ${each.new_id}`, ...each.conditions.map((text) => `only if ${text}`)]
      .filter(Boolean)
      .join("\n"),
  ),
];

const score = (family, tool, each) =>
  h(
    "div",
    {},
    mistakesLink(each.digest ? `simulator ${each.digest}` : each.source, family, tool.tool, each.source),
    `: ${each.right} right, ${each.wrong} wrong`,
    each.refused != null && `, ${each.refused} refused`,
    " ",
    each.is_current ? faint(accuracyOf(each)) : badge("different", "earned by code that is no longer in use"),
  );

function toolCard(family, tool) {
  const { simulator, programs } = tool;
  const named = simulator && `Its simulator: ${simulator.file}, ${simulator.digest}`;
  return h(
    "article.known",
    { "aria-label": tool.tool },
    h(
      "div",
      {},
      h("strong", {}, tool.tool),
      h("div", {}, faint(tool.effect, tool.role !== tool.effect && tool.role, counted(tool.calls, "real call"))),
    ),
    h(
      "div",
      {},
      tool.new_calls.length
        ? tool.new_calls.map((each) => [badge(each, `new calls are ${each}`), " "])
        : badge("", "new calls are refused"),
      !simulator && tool.reason && h("div", {}, faint(tool.reason)),
    ),
    h("div", {}, tool.scores.length ? tool.scores.map((each) => score(family, tool, each)) : faint("No score")),
    simulator && (simulator.code ? fold("details", named, () => code(simulator.code)) : h("p.faint", {}, named)),
    programs.length > 0 && fold("details", "What was learned", () => programs.map(program)),
  );
}

function system(view, upstream) {
  const types = view.types.filter((each) => each.upstream === upstream);
  const tools = view.tools.filter((each) => each.upstream === upstream);
  const records = types.reduce((sum, each) => sum + each.records, 0);
  return [
    h(
      "h2",
      {},
      upstream === BY_NAME ? "Tools called by name" : (upstream ?? "Tools that were never called"),
      " ",
      faint(counted(tools.length, "tool"), upstream && counted(records, "known record")),
    ),
    types.length > 0 && table(["Type", "Keys", "Records", "Is that all of them?"], types.map(typeRow)),
    h(
      "div.card.tools",
      {},
      tools.map((each) => toolCard(view.family, each)),
    ),
  ];
}

function systems(view) {
  const upstreams = new Set([...view.types, ...view.tools].map((each) => each.upstream));
  return [...upstreams].sort((a, b) => !a - !b).map((upstream) => system(view, upstream));
}

function known(view) {
  if (!view.sessions) return h("p.card", {}, "This family has no real tool calls. Record or import some.");
  return [
    faint(`From ${counted(view.sessions, "real session")}.`),
    view.warnings.map((each) => h("p.card", { role: "alert" }, each)),
    advice(view),
    systems(view),
  ];
}

// A sample gives no advice, since the other sessions may have all that it lacks.
const sampled = (view) => [
  h(
    "p.card.marked",
    { role: "status" },
    h("strong", {}, "Still learning. "),
    `This is from the latest ${counted(view.sessions, "session")} alone. `,
    "The page will change when all have been read.",
  ),
  systems(view),
];

async function learn(body, family) {
  const first = await get("world", { family, may_sample: true });
  if (!first.sessions_in_family) return fill(body, known(first));
  fill(body, sampled(first));
  fill(body, known(await get("world", { family })));
}

export async function world(fields) {
  const { families } = await get("me");
  const family = fields.family ?? (families.includes("default") ? "default" : families[0]);
  const top = h(
    "div",
    {},
    h("h1", {}, "The world"),
    h("p", {}, "What real calls show of each system. Calls that nobody recorded are answered from this."),
  );
  if (family == null) return [top, h("p.card", {}, "Nothing is known yet. Record or import a session.")];
  const picker = select(
    "family",
    families.map((each) => [each]),
    family,
  );
  picker.onchange = () => (location.hash = address("world", { family: picker.value }));
  // Learning from a large family takes a while, so the page does not wait for it.
  const body = h("div", {}, h("p", { role: "status" }, "Learning from this family's real calls…"));
  learn(body, family).catch((error) => fill(body, problem(error)));
  return [h("div.row.world", {}, top, families.length > 1 && field("Family", picker)), body];
}
