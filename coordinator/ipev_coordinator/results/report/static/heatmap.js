// Draws the chosen heatmap. Its texts, means, limits and colours come from explorer/grids.py.

const matrix = document.getElementById("matrix");
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0], Home: [0, -Infinity], End: [0, Infinity] };

function chosen() {
  const [number, layer] = [data.grids.findIndex(fits), data.layers.find(fits)];
  const grid = data.grids[number];
  const look = (row, site) => {
    const [text, value, kind, key] = layer.looks[layer.entries[data.rows[row].cells[site]] ?? layer.nowhere];
    return { text, value, kind, key };
  };
  return { grid, layer, look, limits: layer.limits[number], ends: layer.ends[number], caption: grid.captions[+layer.caption] };
}

function square({ layer, look, limits: [low, high] }, row, site) {
  const { text, value, kind } = look(row, site);
  const { name, internal } = data.rows[row];
  const title = `${name} at ${data.sites[site]}${internal[site] ? ", internal" : ""}: ${text}`;
  const shown = data.compact ? text.replace("0.", ".") : text;
  const node = button(shown, () => openCell(row, site), { title, "aria-label": title, tabindex: -1, "data-cell": cellName(row, site) });
  if (value == null) node.classList.add(kind);
  else [node.style.background, node.style.color] = layer.palette[Math.round((layer.palette.length - 1) * (value - low) / (high - low))] ?? layer.palette[0];
  node.classList.toggle("internal", internal[site]);
  return html("td", {}, node);
}

function heatmapTable(shown, sites, means) {
  const heading = (name) => html("th", { scope: "col", class: "site" }, html("span", {}, name));
  const names = () => html("tr", {}, html("th", { scope: "row" }), sites.map((site) => heading(data.sites[site])), means.map(([name]) => heading(name)));
  const line = (row) => html("tr", {}, html("th", { scope: "row" }, data.rows[row].label),
    sites.map((site) => square(shown, row, site)), means.map(([, texts]) => html("td", { class: "mean" }, texts[row])));
  return html("div", { class: "scroll" }, html("table", { class: data.compact ? "heatmap compact" : "heatmap" },
    html("thead", {}, names()),
    shown.grid.blocks.map(([title, rows], n) => html("tbody", {},
      n > 0 && data.compact && rows.length > 12 && names(),
      html("tr", { class: "part" }, html("th", { colspan: sites.length + means.length + 1 }, html("span", {}, title))),
      rows.map(line)))));
}

function legend({ grid, layer, look, limits, ends }) {
  const rows = grid.blocks.flatMap(([, own]) => own);
  const lines = new Map(rows.flatMap((row) => data.sites.flatMap((_, site) => look(row, site).key)).map(([kind, text]) => [text, kind]));
  if (rows.some((row) => data.rows[row].internal.includes(true))) lines.set(data.internal, "internal");
  const bar = html("i", { class: "scale" });
  bar.style.background = `linear-gradient(to right, ${layer.palette.map(([fill]) => fill)})`;
  return html("ul", { class: "key" },
    limits[0] != null && html("li", {}, ends[0], bar, ends[1]),
    [...lines].map(([text, kind]) => html("li", {}, kind ? html("i", { class: kind }) : null, text)));
}

function saveTable({ grid, layer, look, caption }) {
  const means = Object.entries(layer.means);
  const lines = [[`${layer.title}. ${caption}`], ["Model", "Developed at", ...data.sites, ...means.map(([name]) => name)]];
  for (const [title, rows] of grid.blocks) {
    for (const row of rows) {
      const texts = [...data.sites.map((_, site) => look(row, site).text), ...means.map(([, each]) => each[row])];
      lines.push([title, data.rows[row].label, ...texts.map((text) => text.replace("−", "-").replace("+", ""))]);
    }
  }
  const text = lines.map((line) => line.map((each) => `"${each.replaceAll('"', '""')}"`).join(",")).join("\n");
  const words = varying().filter(([, value]) => value !== "false").map(([name, value]) => (value === "true" ? name : value));
  save(["heatmap", ...words, "csv"].join("."), `\ufeff${text}\n`, "text/csv");
}

// Only a server can draw another choice's figures, and work out the rest of the report afresh.
function heatmapLinks(shown) {
  const { difference, ...fields } = choice;
  const query = new URLSearchParams(fields);
  const figure = `${server.figures}heatmap${difference === "true" ? "-difference" : ""}`;
  return html("p", { class: "downloads" }, "This heatmap as", button("CSV", () => saveTable(shown)),
    server.figures ? [
      ["svg", "png", "pdf"].map((kind) => html("a", { href: `${figure}.${kind}?${query}`, download: "" }, kind.toUpperCase())),
      html("a", { href: `?${query}` }, "Show the whole report for this choice"),
    ] : null);
}

// On paper, the sites are split over tables of at most `across` columns.
function drawHeatmap(across = Infinity) {
  const [shown, tables, every] = [chosen(), [], [...data.sites.keys()]];
  const width = Math.ceil(every.length / Math.max(1, Math.ceil(every.length / across)));
  for (let first = 0; first < every.length; first += width) {
    const means = first + width < every.length ? [] : Object.entries(shown.layer.means);
    tables.push(heatmapTable(shown, every.slice(first, first + width), means));
  }
  filled(matrix, {}, [
    html("figcaption", {}, html("b", {}, `${shown.layer.title}. `), `${shown.caption}. Rows developed the model, and columns tested it. `,
      html("span", { class: "saved" }, "Choose a cell to open it. The arrow keys move between cells.")),
    tables, legend(shown), heatmapLinks(shown),
  ]);
  matrix.querySelector("[data-cell]")?.setAttribute("tabindex", 0);
}

// The heatmap is one tab stop.
matrix?.addEventListener("keydown", (event) => {
  if (!(event.key in ARROWS && event.target.dataset.cell)) return;
  event.preventDefault();
  const [squares, width, [down, right]] = [[...matrix.querySelectorAll("[data-cell]")], data.sites.length, ARROWS[event.key]];
  const at = squares.indexOf(event.target);
  const column = Math.min(Math.max((at % width) + right, 0), width - 1);
  squares[(Math.floor(at / width) + down) * width + column]?.focus();
});
matrix?.addEventListener("focusin", ({ target }) => {
  if (!target.dataset.cell) return;
  matrix.querySelector("[data-cell][tabindex='0']")?.setAttribute("tabindex", -1);
  target.setAttribute("tabindex", 0);
});
