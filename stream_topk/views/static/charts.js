// Draws the figures that Python describes. Their colours are names from the style sheet.
"use strict";

const charts = (() => {
  const config = { displayModeBar: false, showSendToCloud: false, responsive: true };
  const drawn = new WeakMap();
  let latest = {};

  // A copy of a figure with the colours that a style gives to their names.
  function painted(figure, style) {
    const colour = (name) => style.getPropertyValue(name).trim();
    const paint = (key, value) =>
      /color$/.test(key) ? (Array.isArray(value) ? value.map(colour) : colour(value)) : value;
    const copy = JSON.parse(JSON.stringify(figure, paint));
    copy.layout.font.family = getComputedStyle(document.body).fontFamily;
    return copy;
  }

  function draw(figures = latest, style = getComputedStyle(document.body)) {
    latest = figures;
    if (!window.Plotly) return;
    for (const [id, figure] of Object.entries(figures)) {
      const copy = painted(figure, style);
      const text = JSON.stringify(copy);
      const element = document.getElementById(id);
      if (drawn.get(element) === text) continue;
      drawn.set(element, text);
      Plotly.react(element, copy.data, copy.layout, config);
    }
  }

  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw());
  addEventListener("load", () => draw());
  return { draw, painted };
})();
