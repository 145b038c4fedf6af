import { list } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { link } from "../visit.js";
import * as ui from "../widgets.js";

const SHOWN_CLASSES = 12;
const origin = (dataset) =>
  dataset.owner ? [dataset.owner, ", ", ui.when(dataset.created_at)] : "built in";
const FIGURES = [
  ["Kind", (dataset) => dataset.kind],
  ["Rows", (dataset) => format.count(dataset.rows), "number"],
  ["Size", (dataset) => format.bytes(dataset.size), "number optional"],
  ["Uploaded", origin, "number optional"],
];

export function datasetsPage(visit) {
  visit.setTitle("Datasets");
  visit.poll(10, async () => {
    const { items } = await list("v1/datasets");
    const columns = [
      ["Name", ({ name }) => h("a.name", { href: link(`datasets/${name}`) }, name)],
      ["Version", (dataset) => dataset.version, "optional"],
      ...FIGURES,
    ];
    update(
      visit.root,
      ui.heading("Datasets", h("span", "Add one with ", h("code", "stepcell upload NAME FILE"))),
      h(
        "div.card.flush",
        ui.table(columns, items, ({ name }) => name),
      ),
    );
  });
}

export async function datasetPage(visit, name) {
  visit.setTitle(name);
  const { items: versions } = await list(`v1/datasets/${name}/versions`);
  const shown =
    versions.find(({ version }) => `${version}` === visit.query.get("version")) ?? versions[0];
  const versionLink = ({ version }) =>
    h("a", { href: link(`datasets/${name}`, { version }) }, `version ${version}`);
  update(
    visit.root,
    ui.heading(
      name,
      h("span.facts", h("span", `version ${shown.version}`), h("span", origin(shown))),
    ),
    shown.notes.map((note) => h("p.notice", note)),
    ui.tiles(
      ["Kind", shown.kind],
      ["Rows", format.count(shown.rows)],
      ["Size", format.bytes(shown.size)],
      shown.sample_rate && ["Sample rate", `${format.count(shown.sample_rate)} Hz`],
    ),
    h(
      "section.card.flush",
      h("h2.padded", shown.kind === "table" ? "Columns" : "Arrays"),
      ui.table(ARRAYS, shown.arrays),
    ),
    versions.length > 1 &&
      h(
        "section.card.flush",
        h("h2.padded", "Versions"),
        ui.table([["Version", versionLink], ...FIGURES], versions),
      ),
  );
}

function values({ classes, minimum, maximum }) {
  if (!classes)
    return minimum === null
      ? format.MISSING
      : `${format.number(minimum)} to ${format.number(maximum)}`;
  const rest = classes.length - SHOWN_CLASSES;
  const chips = classes.slice(0, SHOWN_CLASSES).map((label) => h("span.chip", label));
  return h("div.row", chips, rest > 0 && ui.muted(`and ${format.count(rest)} more`));
}

const ARRAYS = [
  ["Name", (array) => h("code", array.name)],
  ["Type", (array) => array.dtype],
  ["Shape of a row", (array) => format.shape(array.shape), "tight"],
  ["Values", values],
  ["Missing", (array) => format.count(array.missing), "number"],
];
