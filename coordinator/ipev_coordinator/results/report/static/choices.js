// The reader's choices. They live in the address, so a reload or a link keeps them.

const asked = (name) => new URLSearchParams(location.search).get(name);
const choice = Object.fromEntries(Object.entries(data.menus).map(
  ([name, [, words]]) => [name, Object.hasOwn(words, asked(name)) ? asked(name) : data.featured[name]]));
const fits = (each) => Object.entries(each.choice).every(([name, value]) => choice[name] === value);

// Each menu offers what goes with the choices before it. Any other value gives way to its first.
function settle() {
  const offered = {};
  for (let left of [data.grids, data.layers]) {
    for (const name of Object.keys(left[0]?.choice ?? {})) {
      offered[name] = [...new Set(left.map((each) => each.choice[name]))];
      if (!offered[name].includes(choice[name])) choice[name] = offered[name][0];
      left = left.filter((each) => each.choice[name] === choice[name]);
    }
  }
  return offered;
}

const varying = () => Object.entries(choice).filter(([name]) => Object.keys(data.menus[name][1]).length > 1);

function remember(values) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(values)) value ? query.set(name, value) : query.delete(name);
  history.replaceState(null, "", `?${query}${location.hash}`);
}

function drawMenus(redraw) {
  const menus = Object.entries(settle()).filter(([, values]) => values.length > 1).map(([name, values]) => {
    const [title, words] = data.menus[name];
    const menu = html("select", { name }, values.map((value) => html("option", { value }, words[value])));
    menu.value = choice[name];
    menu.addEventListener("change", () => {
      choice[name] = menu.value;
      drawMenus(redraw);
      // The site that a server featured may have no model of the new kind.
      remember({ ...choice, developed_at: null });
      redraw();
      document.querySelector(`#choices [name=${name}]`).focus();
    });
    return html("label", {}, title, menu);
  });
  filled(document.getElementById("choices"), {}, menus);
}
