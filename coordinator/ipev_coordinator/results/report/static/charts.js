// The small charts of an opened cell. Publication figures are drawn by matplotlib instead.

const [BLUE, VERMILION, GREY] = ["#0072b2", "#d55e00", "#888"];

function ticks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => (high - low) / each <= 5);
  const values = [];
  for (let n = Math.ceil(low / step); n * step <= high + 1e-9; n++) values.push(Number((n * step).toPrecision(6)));
  return values;
}

const words = (x, y, text, anchor = "middle", more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, text);
const rule = (x1, y1, x2, y2, stroke = "#333", width = 1) => svg("line", { x1, y1, x2, y2, stroke, "stroke-width": width });
const canvas = (width, height, title, ...parts) =>
  svg("svg", { class: "chart", width, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title }, parts);

function chart(title, [xLabel, xLow, xHigh], [yLabel, yLow, yHigh], series) {
  const [left, top, side] = [46, 20, 148];
  const x = (value) => (side * (value - xLow)) / (xHigh - xLow);
  const y = (value) => side - (side * (value - yLow)) / (yHigh - yLow);
  const marks = series.map(({ points, colour, line = true, dots = false, dashed = false }) => [
    line && svg("polyline", {
      points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" "),
      fill: "none", stroke: colour, "stroke-width": 1.4, "stroke-dasharray": dashed ? "4 3" : "none",
    }),
    (dots || !line) && points.map(([a, b]) => svg("circle", { cx: x(a), cy: y(b), r: 2.2, fill: colour })),
  ]);
  return canvas(left + side + 8, top + side + 32, title,
    words(left + side / 2, 12, title, "middle", { class: "title" }),
    svg("svg", { x: left, y: top, width: side, height: side }, marks),
    rule(left, top, left, top + side), rule(left, top + side, left + side, top + side),
    ticks(xLow, xHigh).map((value) => words(left + x(value), top + side + 12, value)),
    ticks(yLow, yHigh).map((value) => words(left - 3, top + y(value) + 3, value, "end")),
    words(left + side / 2, top + side + 26, xLabel),
    words(0, 0, yLabel, "middle", { transform: `translate(9 ${top + side / 2}) rotate(-90)` }));
}

function riskCharts(own, baseline) {
  const series = (curve, a, b, colour, more = {}, start = []) => ({
    points: [...start, ...curve[a].map((x, n) => [x, curve[b][n]]).filter((pair) => pair.every(Number.isFinite))],
    colour, line: curve[a].length >= details.fewestBins, ...more,
  });
  const curves = [[baseline, VERMILION, { dashed: true }], [own, BLUE, {}]].filter(([curve]) => curve);
  const both = (a, b, start) => curves.map(([curve, colour, more]) => series(curve, a, b, colour, more, start));
  const highest = (...fields) => 1.08 * Math.max(0.001, ...curves.flatMap(([curve]) => fields.flatMap((name) => curve[name])));
  const diagonal = { points: [[0, 0], [1, 1]], colour: "#ccc" };
  const risk = highest("predicted", "observed");
  return [
    chart("Calibration", ["Predicted risk", 0, risk], ["Observed risk", 0, risk],
      [diagonal, series(own, "predicted", "observed", BLUE, { dots: true })]),
    chart("ROC", ["1 − specificity", 0, 1.01], ["Sensitivity", 0, 1.01],
      [diagonal, ...both("false_positive_rate", "sensitivity", [[0, 0]])]),
    chart("Precision-recall", ["Recall", 0, 1.01], ["Precision", 0, highest("precision")], both("sensitivity", "precision")),
    chart("Decision curve", ["Risk threshold", 0, highest("threshold")], ["Net benefit", -0.2 * own.incidence, 1.08 * own.incidence], [
      { points: [[0, 0], [1, 0]], colour: "#000" },
      series(own, "threshold", "treat_all", GREY, { line: true }),
      ...both("threshold", "net_benefit"),
    ]),
  ];
}

function ageChart({ male, age, predicted, observed }) {
  const bins = age.map((_, n) => ({ male: male[n], age: age[n], predicted: predicted[n], observed: observed[n] }));
  const ages = bins.map((bin) => bin.age).filter((age) => age != null);
  const ends = ages.length ? [Math.min(...ages) - 5, Math.max(...ages) + 5] : [0, 100];
  const series = [VERMILION, BLUE].flatMap((colour, male) => {
    const own = bins.filter((bin) => bin.male === male);
    const allAges = own.some((bin) => bin.age == null);
    const points = (field) => own.flatMap((bin) => (allAges ? ends : [bin.age]).map((age) => [age, bin[field]]));
    return [{ points: points("predicted"), colour }, { points: points("observed"), colour, line: allAges, dashed: true }];
  });
  const top = 1.1 * Math.max(...bins.flatMap((bin) => [bin.predicted, bin.observed]));
  return chart("By age and sex", ["Age in years", ...ends], ["Risk", 0, top], series);
}

// Each line has a name, an estimate with its limits, their text and a colour.
function forest(lines) {
  const every = lines.flatMap((line) => line.values);
  const [low, high] = [Math.min(...every) - 0.01, Math.max(...every) + 0.01];
  const left = 14 + 5.8 * Math.max(...lines.map((line) => line.name.length));
  const x = (value) => left + (260 * (value - low)) / (high - low);
  const bottom = 15 * lines.length + 6;
  return canvas(left + 440, bottom + 16, "AUROC at each site",
    lines.map(({ name, values, text, colour }, row) => {
      const y = 15 * row + 9;
      return [
        words(0, y + 3, name, "start"),
        rule(x(values[1]), y, x(values[2]), y, colour, 1.5),
        svg("circle", { cx: x(values[0]), cy: y, r: 3, fill: colour }),
        words(left + 438, y + 3, text, "end"),
      ];
    }),
    rule(left, bottom, left + 260, bottom),
    ticks(low, high).map((value) => words(x(value), bottom + 12, value)));
}
