import { download, get, list } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { link } from "../visit.js";
import * as ui from "../widgets.js";

const COLUMNS = [
  ["Name", ({ name }) => h("a.name", { href: link(`weights/${name}`) }, name)],
  ["Version", (set) => format.count(set.version)],
  [
    "Rounds",
    ({ policy }) => (policy ? format.plural(policy.participants, "participant") : format.MISSING),
    "optional",
  ],
  ["Parameters", (set) => format.count(set.parameters), "number"],
  ["Size", (set) => format.bytes(set.size), "number optional"],
  ["Changed", (set) => ui.when(set.created_at), "number optional"],
];
const TENSORS = [
  ["Tensor", ([name]) => h("code", name)],
  ["Type", ([, tensor]) => tensor.dtype],
  ["Shape", ([, tensor]) => format.shape(tensor.shape), "number"],
];

export function weightsPage(visit) {
  visit.setTitle("Weight sets");
  visit.poll(5, async () => {
    const { items } = await list("v1/weights");
    const advice = [
      "Jobs start from a set, or exchange tensors with it. Add one with ",
      h("code", "stepcell upload NAME model.safetensors"),
      ".",
    ];
    const content = items.length
      ? ui.table(COLUMNS, items, ({ name }) => name)
      : ui.emptyState("No weight sets yet", advice);
    update(visit.root, ui.heading("Weight sets"), h("div.card.flush", content));
  });
}

export function weightSetPage(visit, name) {
  const content = h("div.page");
  visit.setTitle(name);
  visit.root.append(content);
  visit.poll(2, async () => {
    const set = await get(`v1/weights/${name}`);
    const facts = h("span.facts", h("span", set.source), ui.when(set.created_at));
    update(
      content,
      ui.heading(name, facts, h("button", { onclick: () => save(visit, set) }, "Download")),
      ui.tiles(
        ["Version", format.count(set.version)],
        ["Parameters", format.count(set.parameters)],
        ["Size", format.bytes(set.size)],
      ),
      set.round && roundCard(set),
      h("div.card.flush", ui.table(TENSORS, Object.entries(set.tensors))),
    );
  });
}

function roundCard({ round, policy }) {
  const deadline =
    round.deadline && ` From ${format.moment(round.deadline)}, ${policy.min_participants} will do.`;
  return h(
    "section.card.worker",
    h(
      "div.row",
      h("h2", `Round ${format.count(round.number)}`),
      h("span.badge.running", round.phase),
    ),
    h(
      "p.muted",
      `${round.clients.length} of ${format.plural(policy.participants, "update")} received.`,
      deadline,
    ),
    round.clients.length > 0 &&
      h(
        "div.row",
        round.clients.map((client) => h("span.chip", client)),
      ),
  );
}

function save(visit, { name, versions }) {
  const version = ui.select(versions.toSorted((a, b) => b - a));
  const onConfirm = (say, signal) => {
    say("Downloading…");
    const filename = `${name}-${version.value}.safetensors`;
    return download(`v1/weights/${name}/tensors`, { version: version.value }, filename, { signal });
  };
  ui.ask(visit, {
    title: "Download",
    content: ui.field("Version", version),
    confirm: "Save",
    onConfirm,
  });
}
