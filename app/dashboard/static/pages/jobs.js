import { list } from "../api.js";
import { COLOURS } from "../charts/board.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { jobLink, link } from "../visit.js";
import * as ui from "../widgets.js";

const STATES = ["", "queued", "running", "paused", "succeeded", "failed", "cancelled"];
const FILTERS = ["state", "name", "label", "owner"];
const PAGE_SIZE = 50;

export function jobsPage(visit) {
  const chosen = new Set();
  const results = h("div.card.flush", { hidden: true });
  const compare = h("button", {
    onclick: () => (location.hash = link("compare", { job: [...chosen] })),
  });
  let wanted = PAGE_SIZE;

  const showChoice = () => {
    compare.disabled = chosen.size < 2 || chosen.size > COLOURS;
    compare.textContent = chosen.size ? `Compare ${chosen.size}` : "Compare";
    compare.title = `Tick 2 to ${COLOURS} jobs`;
  };
  const tick = (job) =>
    h("input", {
      ...{
        type: "checkbox",
        checked: chosen.has(job.id),
        "aria-label": `Select ${ui.jobName(job)}`,
      },
      onchange: ({ target }) => {
        chosen[target.checked ? "add" : "delete"](job.id);
        showChoice();
      },
    });
  const showMore = () => {
    wanted += PAGE_SIZE;
    refresh();
  };

  visit.setTitle("Jobs");
  showChoice();
  visit.root.append(
    ui.heading("Jobs", null, compare),
    filterBar(visit, () => refresh()),
    results,
  );
  const refresh = visit.poll(2, async () => {
    const query = Object.fromEntries(
      [...FILTERS, "sort"].map((name) => [name, visit.query.get(name)]),
    );
    results.hidden = false;
    if (query.label && !query.label.includes("=")) {
      update(results, ui.emptyState("Give the label with its value", "For instance team=vision."));
      return;
    }
    const { items, more } = await list("v1/jobs", query, wanted);
    const columns = [[h("span.unseen", "Select"), tick, "tick"], ...COLUMNS];
    update(
      results,
      items.length ? ui.table(columns, items, (job) => job.id) : noJobs(query),
      more && h("div.row.more", h("button", { onclick: showMore }, "Show more")),
    );
  });
}

function filterBar(visit, refresh) {
  const onchange = ({ target }) => {
    visit.remember({ [target.name]: target.value.trim() });
    refresh();
  };
  const text = (name, placeholder) =>
    h("input", { name, placeholder, value: visit.query.get(name) });
  const choice = (name, values, label) => ui.select(values, visit.query.get(name), { name }, label);
  return h(
    "form.filters",
    { role: "search", onchange, onsubmit: (event) => event.preventDefault() },
    ui.field(
      "State",
      choice("state", STATES, (state) => state || "any"),
    ),
    ui.field("Name", text("name", "exact name")),
    ui.field("Label", text("label", "key=value")),
    ui.field("Owner", text("owner", "token name")),
    ui.field(
      "Order",
      choice("sort", ["", "best"], (sort) => `${sort || "newest"} first`),
    ),
  );
}

function noJobs(query) {
  if (FILTERS.some((name) => query[name])) {
    const clear = h("a.button", { href: link("jobs") }, "Clear the filters");
    return ui.emptyState("No job matches", "Names, labels and owners must match in full.", clear);
  }
  const start = h("a.button.primary", { href: link("submit") }, "Start from an example");
  return ui.emptyState(
    "No jobs yet",
    "The examples train on built-in data in a few seconds.",
    start,
  );
}

const nameCell = (job) => [
  h("a.name", { href: jobLink(job.id) }, ui.jobName(job)),
  h("div.row.small", job.name && h("code.muted", job.id), ui.labelChips(job.labels)),
];

function stateCell(job) {
  const reason = ui.tellingReason(job);
  return [
    ui.badge(job.state),
    job.state === "running" && h("div.progress-in-state", ui.progressBar(job)),
    reason && h("div.reason.small.muted", { title: reason.message }, reason.message),
  ];
}

const progressCell = (job) => [
  ui.progressBar(job),
  h(
    "div.small.muted",
    `${format.count(job.step)} / ${format.count(job.total_steps)}`,
    job.eta_seconds !== null && ` · ${format.duration(Math.ceil(job.eta_seconds))} left`,
  ),
];

const bestCell = ({ best }) => [
  format.number(best?.value),
  best && h("div.small.muted", best.metric),
];

const COLUMNS = [
  ["Job", nameCell],
  ["State", stateCell],
  ["Progress", progressCell, "progress optional"],
  ["Loss", (job) => format.number(job.latest.loss), "number"],
  ["Best", bestCell, "number optional"],
  [
    "Submitted",
    (job) => [ui.when(job.created_at), h("div.small.muted", job.owner)],
    "number optional",
  ],
];
