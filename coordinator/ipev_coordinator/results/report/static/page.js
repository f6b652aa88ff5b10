// Folding, printing and the contents; and then the first drawing.

const folds = (which = "") => [...document.querySelectorAll(`.report details${which}`)];

document.getElementById("unfold").addEventListener("click", ({ target }) => {
  const open = target.getAttribute("aria-pressed") === "false";
  target.setAttribute("aria-pressed", open);
  target.textContent = open ? "Fold all" : "Unfold all";
  for (const fold of folds()) fold.open = open;
});

// Paper gets what is unfolded, and always the formula, the methods and the definitions.
let openedToPrint = [];
addEventListener("beforeprint", () => {
  openedToPrint = folds(".printed:not([open])");
  for (const fold of openedToPrint) fold.open = true;
  if (matrix) drawHeatmap(data.compact ? 30 : 7);
});
addEventListener("afterprint", () => {
  for (const fold of openedToPrint) fold.open = false;
  if (matrix) drawHeatmap();
});

const reading = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    document.querySelector(`.contents [href="#${target.id}"]`).setAttribute("aria-current", isIntersecting);
  }
}, { rootMargin: "-15% 0px -84% 0px" });
for (const section of document.querySelectorAll(".sheet > section")) reading.observe(section);

function draw() {
  drawHeatmap();
  if (find) drawFeatures();
}

if (find) find.value = asked("find") ?? "";
if (data.grids.length) {
  drawMenus(draw);
  draw();
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
  [...matrix.querySelectorAll("[data-cell]")].find((each) => each.dataset.cell === asked("cell"))?.click();
}
