// Draws the report's charts for the screen, for paper and for saving.
"use strict";

(() => {
  // In CSS pixels: it fits A4 and Letter within any usual margin, and one column of a paper.
  const PAPER_WIDTH = 640;
  const PNG_SCALE = 4;
  const figures = JSON.parse(document.getElementById("embedded-figures").textContent);
  // The theme's first rule holds the light colours, whichever scheme the screen is in.
  const light = [...document.getElementById("style").sheet.cssRules][0].style;
  let onPaper = false;

  function forPaper(id) {
    const height = parseInt(document.getElementById(id).style.height);
    return { ...figures[id], layout: { ...figures[id].layout, width: PAPER_WIDTH, height } };
  }

  // From scratch, since an update would keep the old size's margins and lay the legend over data.
  function redraw(paper) {
    if (paper === onPaper) return;
    onPaper = paper;
    const ids = Object.keys(figures);
    ids.forEach((id) => Plotly.purge(id));
    if (paper) charts.draw(Object.fromEntries(ids.map((id) => [id, forPaper(id)])), light);
    else charts.draw(figures);
  }

  async function saveChart(button) {
    const chart = button.closest("figure").querySelector(".chart");
    const figure = charts.painted(forPaper(chart.id), light);
    const { format } = button.dataset;
    const { width, height } = figure.layout;
    const scale = format === "png" ? PNG_SCALE : 1;
    const image = await fetch(await Plotly.toImage(figure, { format, width, height, scale }));
    save(chart.getAttribute("aria-label"), format, await image.blob());
  }

  charts.draw(figures);
  addEventListener("beforeprint", () => redraw(true));
  addEventListener("afterprint", () => redraw(false));
  matchMedia("print").addEventListener("change", (media) => redraw(media.matches));
  for (const button of document.querySelectorAll("figcaption button")) {
    button.addEventListener("click", () => saveChart(button));
  }
})();
