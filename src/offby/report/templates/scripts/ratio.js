// The slider of the cost ratio.
function slide(panel) {
  const { models, stops } = dataOf(panel);
  const slider = panel.querySelector("input");

  function draw() {
    const stop = stops[slider.value];
    const drawn = bars(stop.costs);
    slider.setAttribute("aria-valuetext", stop.words);
    panel.querySelector(".words").textContent = stop.words;
    panel.querySelector(".cheapest").textContent = stop.cheapest;
    panel.querySelectorAll("td").forEach((cell, model) => {
      cell.replaceChildren(stop.costs[model], drawn[model]);
      cell.classList.toggle("strong", models[model] === stop.cheapest);
    });
  }

  slider.addEventListener("input", draw);
  draw();
}

document.querySelectorAll("#ratio").forEach(slide);
