// Searches the features of the chosen problem.

const find = document.getElementById("find");
const [FIRST_FEW, MORE] = [8, 200];

function drawFeatures(most = find.value ? 50 : FIRST_FEW) {
  const { header, lists } = data.features;
  const { caption, lines } = lists.find(fits) ?? { caption: "This choice", lines: [] };
  const terms = find.value.toLowerCase().split(/\s+/);
  const found = lines.filter((line) => terms.every((term) => line.join(" ").toLowerCase().includes(term)));
  const count = (number) => number.toLocaleString("en");
  const what = find.value ? `${count(found.length)} of ${count(lines.length)} features match “${find.value}”` : `${count(lines.length)} features were proposed, or are in a model`;
  const showMore = () => {
    drawFeatures(most + MORE);
    (document.querySelector("#found button") ?? find).focus({ preventScroll: true });
  };
  filled(document.getElementById("found"), {}, [
    html("figcaption", { role: "status" }, html("b", {}, `${what}. `), `${caption}.`,
      found.length > most && ` These are the first ${count(most)}, by how often they were chosen and then by name.`),
    found.length > 0 && html("div", { class: "scroll" }, html("table", {},
      html("thead", {}, html("tr", {}, header.map((name) => html("th", { scope: "col" }, name)))),
      html("tbody", {}, found.slice(0, most).map(([name, ...rest]) =>
        html("tr", {}, html("th", { scope: "row" }, name), rest.map((text) => html("td", {}, text || "–"))))))),
    found.length > most && html("p", { class: "downloads" }, button("Show more", showMore)),
  ]);
}

find?.addEventListener("input", () => {
  remember({ find: find.value });
  drawFeatures();
});
