// A chart shows the values at the point that is nearest to the pointer, or that the arrow keys have reached.
function explain(figure) {
  const { corner, places, series } = dataOf(figure);
  const points = series.flatMap(({ name, points }) => points.map(([x, y, place, text]) => ({ name, x, y, place, text })));
  const chart = figure.querySelector("svg.chart");
  const corners = [...chart.querySelectorAll(`circle[fill="${corner}" i]`)];
  const [ring, tip] = [element("i", "ring"), element("div", "tip")];
  let current = -1;

  // From a point to its pixels in the figure.
  function locator() {
    const frame = figure.getBoundingClientRect();
    const [low, high] = corners.map((circle) => {
      const centre = new DOMPoint(circle.cx.baseVal.value, circle.cy.baseVal.value).matrixTransform(circle.getScreenCTM());
      return { x: centre.x - frame.left, y: centre.y - frame.top };
    });
    return (point) => ({ x: low.x + point.x * (high.x - low.x), y: low.y + point.y * (high.y - low.y) });
  }

  function show(index) {
    const point = points[(current = index)];
    const { x, y } = locator()(point);
    const together = points.filter((other) => other.place === point.place && (other === point || other.name !== point.name));
    const lines = new Map(together.map((other) => [other.name, other.name ? `${other.name}: ${other.text}` : other.text]));
    tip.replaceChildren(
      element("div", "place", places[point.place]),
      ...[...lines].map(([name, line]) => element("div", name === point.name ? "strong" : "", line)),
    );
    figure.append(ring, tip);
    Object.assign(ring.style, { left: `${x}px`, top: `${y}px` });
    const left = Math.max(0, Math.min(x - tip.offsetWidth / 2, figure.clientWidth - tip.offsetWidth));
    Object.assign(tip.style, { left: `${left}px`, top: `${y - tip.offsetHeight - 12}px` });
  }

  function showNearest(event) {
    const [frame, locate] = [figure.getBoundingClientRect(), locator()];
    const distances = points
      .map(locate)
      .map(({ x, y }) => Math.hypot(frame.left + x - event.clientX, frame.top + y - event.clientY));
    show(distances.indexOf(Math.min(...distances)));
  }

  function hide() {
    ring.remove();
    tip.remove();
  }

  tip.setAttribute("role", "status");
  figure.tabIndex = 0;
  chart.addEventListener("pointermove", showNearest);
  chart.addEventListener("pointerdown", showNearest);
  chart.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hide());
  figure.addEventListener("blur", hide);
  figure.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) show((Math.max(current + step, -1) + points.length) % points.length);
  });
}

document.querySelectorAll("figure").forEach(explain);
