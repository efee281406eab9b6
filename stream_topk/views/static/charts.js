// Draws the figures that Python describes. Their colours are names from the style sheet.
"use strict";

const charts = (() => {
  const config = { displayModeBar: false, showSendToCloud: false, responsive: true };
  const drawn = new Map();
  let latest = {};

  function draw(figures = latest) {
    latest = figures;
    if (!window.Plotly) return;
    const style = getComputedStyle(document.body);
    const colour = (name) => style.getPropertyValue(name);
    const paint = (key, value) =>
      /color$/.test(key) ? (Array.isArray(value) ? value.map(colour) : colour(value)) : value;
    for (const [id, figure] of Object.entries(figures)) {
      const text = JSON.stringify(figure, paint);
      if (drawn.get(id) === text) continue;
      drawn.set(id, text);
      const { data, layout } = JSON.parse(text);
      layout.font.family = style.fontFamily;
      Plotly.react(id, data, layout, config);
    }
  }

  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw());
  addEventListener("load", () => draw());
  const embedded = document.getElementById("embedded-figures");
  if (embedded) draw(JSON.parse(embedded.textContent));
  return { draw };
})();
