// The table of slices. In a slicing's data, row 0 is all rows.
function explore(panel) {
  const data = dataOf(panel);
  const form = panel.querySelector("form");
  const boxes = [...form.querySelectorAll('[name="model"]')];
  const table = panel.querySelector("table");
  let sorted = null; // a column's key, and 1 for ascending or -1

  // Each has a key that outlasts a change of slicing or metric, its heading, its texts, and what goes below each.
  function columnsOf(slicing, values) {
    const volumes = slicing.volumes.map(({ title, texts }, number) => ({
      key: title,
      heading: [title],
      texts,
      bars: [null, ...bars(texts.slice(1))],
      details: number ? [] : slicing.shares,
    }));
    const models = [...boxes.keys()].filter((model) => boxes[model].checked);
    const drawn = bars(models.flatMap((model) => values.texts[model]));
    const size = slicing.labels.length;
    const scores = models.map((model, number) => ({
      key: model,
      heading: [boxes[model].nextElementSibling.cloneNode(true)],
      texts: values.texts[model],
      bars: drawn.slice(number * size, (number + 1) * size),
      details: values.details?.[model] ?? [],
      flags: slicing.flags[model],
      isBest: (row) => values.best[row] === model,
    }));
    return [{ key: null, heading: [slicing.title], order: slicing.positions }, volumes[0], ...scores, ...volumes.slice(1)];
  }

  function heading(column) {
    const button = element("button", "", ...column.heading);
    const cell = element("th", column.texts ? "n" : "", button);
    const sign = sorted?.key === column.key ? sorted.sign : 0;
    if (sign) cell.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    button.addEventListener("click", () => {
      const place = cell.cellIndex;
      sorted = { key: column.key, sign: -sign || (column.texts ? -1 : 1) };
      ask();
      table.tHead.rows[0].cells[place].firstChild.focus();
    });
    return cell;
  }

  function cell(column, row) {
    const small = (className, text) => text && element("small", className, text);
    const below = [small("", column.details[row]), small("flag", column.flags?.[row]), column.bars[row]];
    return element("td", column.isBest?.(row) ? "n strong" : "n", column.texts[row], ...below);
  }

  function draw() {
    const slicing = data.slicings[form.elements.slicing.value];
    const metric = data.metrics[form.elements.metric.value];
    const columns = columnsOf(slicing, slicing.metrics[form.elements.metric.value]);
    const wanted = form.elements.search.value.trim().toLowerCase();
    const rows = [...slicing.labels.keys()].filter((row) => row && slicing.labels[row].toLowerCase().includes(wanted));
    const by = sorted && columns.find((column) => column.key === sorted.key);
    if (by) {
      const keys = by.order ?? by.texts.map(numberOf);
      rows.sort((a, b) => isNaN(keys[a]) - isNaN(keys[b]) || sorted.sign * (keys[a] - keys[b]) || 0);
    }
    const line = (row) => element("tr", "", element("th", "", slicing.labels[row]), ...columns.slice(1).map((column) => cell(column, row)));
    // On paper, even a number wraps rather than be cut.
    const letters = columns.slice(1).reduce((sum, { texts }) => sum + Math.max(6, ...texts.map((text) => text.length)), 0);
    table.classList.toggle("crowded", letters > 80);
    table.tHead.replaceChildren(element("tr", "", ...columns.map(heading)));
    table.tBodies[0].replaceChildren(line(0));
    table.tBodies[1].replaceChildren(...rows.map(line));
    const matches = wanted && `${rows.length} of ${slicing.labels.length - 1} slices match "${wanted}".`;
    const about = [`${metric.title} by ${slicing.title}.`, metric.meaning, slicing.caution, matches];
    panel.querySelector(".about").textContent = about.filter(Boolean).join(" ");
    panel.querySelector(".cut").textContent = slicing.leftOut && `Left out: ${slicing.leftOut}.`;
  }

  // What the reader has asked for is printed too.
  function ask() {
    panel.classList.add("asked");
    draw();
  }

  form.addEventListener("input", ask);
  form.addEventListener("submit", (event) => event.preventDefault());
  draw();
}

document.querySelectorAll("#explorer").forEach(explore);
