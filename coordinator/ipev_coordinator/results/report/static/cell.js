// One model at one site, with that very model's formula and file.

const dialog = document.getElementById("cell");
let details, carried;

const cellName = (row, site) => [...data.rows[row].model, data.sites[site]].join(".");

function formula({ formula: name, then }) {
  const found = details.formulas[name];
  const list = (lines) => html("ul", { class: "formula" }, lines.map((line) => html("li", {}, line)));
  return html("details", { class: "printed" }, html("summary", {}, then ? "Formula, recalibrated" : "Formula"),
    html("p", {}, found?.rule ?? "This report has no room for the formula. The model's file holds it."),
    then && html("p", { class: "notice" }, then) || null,
    found && list(found.terms.map(([value, predictor]) => [html("span", {}, value), ` ${predictor}`])),
    found && list(found.risks.map(([points, risk]) => `From a score of ${points}, the risk is ${risk}`)));
}

function modelFile(name) {
  const file = details.files[name];
  const words = file.then ? "Download this recalibrated model" : "Download this model";
  return [
    html("p", {}, file.offered
      ? html("a", { href: server.models + name, "data-model": name, download: "" }, words)
      : `This report has no room for the model's file. As developed, it is models/${file.formula} in the results folder.`),
    formula(file),
  ];
}

function curves(grid, row, site) {
  const own = details.curves[row.cells[site]];
  const isBaseline = (each) => each !== row && each.model[1] === "age_sex" && each.model[2] === row.model[2];
  const baseline = grid.blocks.flatMap(([, rows]) => rows.map((n) => data.rows[n])).find(isBaseline);
  return own && [
    html("div", { class: "charts" }, riskCharts(own, details.curves[baseline?.cells[site]]), own.ages && ageChart(own.ages)),
    html("p", { class: "note" },
      "From banded counts. Blue: this model. Dashed: the baseline. Decision curve: grey treats all, black treats none. " +
      "By age: lines are predicted and dots observed (dashes, for one group of all ages); men are blue and women orange."),
  ];
}

function everySite(number) {
  const row = data.rows[number];
  const sites = row.cells.map((cell, site) => ({
    name: data.sites[site] + (row.internal[site] ? " (internal)" : ""),
    values: details.aurocs[cell], text: details.facts.AUROC[cell], colour: row.internal[site] ? GREY : "#000",
  })).filter((line) => line.text);
  const pooled = details.pooled[number].map(([name, values, text]) => ({ name, values, text, colour: BLUE }));
  return sites.length > 0 &&
    [html("h3", {}, "This model's AUROC at every site"), html("div", { class: "scroll" }, forest([...sites, ...pooled]))];
}

// Only a server can work out the rest of the report afresh.
function wholeReport([model, feature_set, developed_at]) {
  const { difference, ...fields } = { ...choice, model, feature_set, developed_at };
  if (server.figures) return html("a", { href: `?${new URLSearchParams(fields)}` }, "Show the whole report for this model");
  const named = Object.entries(fields).filter(([name, value]) => value !== "false" && (name === "developed_at" || name in Object.fromEntries(varying())));
  const options = named.map(([name, value]) => `--${name.replace("_", "-")}${value === "true" ? "" : ` ${value}`}`);
  return ["For the whole report on this model: ", html("code", {}, `ipev report . --out other ${options.join(" ")}`)];
}

async function openCell(number, site) {
  details ??= await unpack("details-data");
  const [grid, row] = [data.grids.find(fits), data.rows[number]];
  const cell = row.cells[site];
  const notes = details.notes[cell] ?? ["The study plans no such result."];
  const facts = Object.entries(details.facts).filter(([, texts]) => texts[cell]);
  filled(dialog, {}, [
    button("Close", () => dialog.close(), { class: "close" }),
    html("h2", { id: "cell-title" }, `${row.name} at ${data.sites[site]}`),
    html("p", { class: "note" }, `${grid.captions[0]}.${facts.length ? " Brackets hold 95% intervals." : ""}`),
    document.querySelector("#findings > .notice")?.cloneNode(true),
    notes.length > 0 && html("p", { class: "notice" }, notes.join(" ")),
    html("dl", {}, facts.map(([name, texts]) => html("div", {}, html("dt", {}, name), html("dd", {}, texts[cell])))),
    curves(grid, row, site),
    everySite(number),
    details.fileOf[cell] && modelFile(details.fileOf[cell]),
    html("p", { class: "note saved" }, wholeReport(row.model)),
  ]);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  remember({ cell: cellName(number, site) });
}

dialog.addEventListener("close", () => remember({ cell: null }));

// A report sent by email has no folder beside it, so it carries its model files.
document.addEventListener("click", async (event) => {
  const name = event.target.dataset.model;
  if (!name || server.models) return;
  event.preventDefault();
  carried ??= await unpack("model-files");
  const [head, tail] = carried.heads[name];
  save(name, head + carried.tails[tail], "application/json");
});
