// Searches, sorts and saves the report's tables. Python has written every cell.
"use strict";

(() => {
  const MORE_ROWS = 1000;
  const collator = new Intl.Collator("en", { numeric: true });
  const plain = (text) =>
    text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/(?<![<>])=|\*$/g, " ")
      .replace(/\s+/g, " ").trim();
  const firstNumber = (cell) => parseFloat(cell.replace(/^[~>]/, "").replaceAll(",", ""));

  function enliven(box, { rows, shown, keys, csv }) {
    const heads = [...box.querySelectorAll("th")];
    const [search, k, more] = ["input", "select", ".more"].map((part) => box.querySelector(part));
    const isName = heads.map((head) => head.classList.contains("name"));
    const column = (title) => heads.slice(0, keys).findIndex((head) => head.textContent === title);
    let sorted = rows;
    let limit = shown;
    let names;

    function sortBy(place) {
      const sign = heads[place].ariaSort === "ascending" ? -1 : 1;
      heads.forEach((head) => head.removeAttribute("aria-sort"));
      heads[place].ariaSort = sign > 0 ? "ascending" : "descending";
      // A cell without a figure goes last either way.
      const byNumber = (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) || 0;
      const key = isName[place] ? (row) => row[place] : (row) => firstNumber(row[place]);
      const order = isName[place] ? (a, b) => sign * collator.compare(a, b) : byNumber;
      sorted = rows.map((row) => [key(row), row]).sort((a, b) => order(a[0], b[0])).map((p) => p[1]);
      // The collator knows nothing of bins and signs; a table that opens with the total is in order.
      if (place === column("Stratum") && rows[0][place].startsWith("all")) {
        sorted = sign > 0 ? rows : rows.toReversed();
      }
      show();
    }

    // Rows that hold every word; those whose name ends with the very phrase come first.
    function matching() {
      const phrase = plain(search?.value ?? "");
      const ofK = k?.value ? sorted.filter((row) => row[column("k")] === k.value) : sorted;
      if (!phrase) return ofK;
      names ??= new Map(rows.map((row) => [row, plain(row.filter((_, i) => isName[i]).join(" "))]));
      const words = phrase.split(" ");
      const inexact = (row) => !` ${names.get(row)}`.endsWith(` ${phrase}`);
      return ofK.filter((row) => words.every((word) => names.get(row).includes(word)))
        .sort((a, b) => inexact(a) - inexact(b));
    }

    function show() {
      const found = matching();
      const body = document.createElement("tbody");
      for (const row of found.slice(0, limit)) {
        const line = body.appendChild(document.createElement("tr"));
        row.forEach((textContent, place) => {
          const className = isName[place] ? "name" : "";
          line.append(Object.assign(document.createElement("td"), { textContent, className }));
        });
      }
      box.querySelector("tbody").replaceWith(body);
      const [visible, all] = [body.rows.length, rows.length].map((n) => n.toLocaleString("en"));
      more.firstElementChild.textContent = `Showing ${visible} of ${all} rows.`;
      more.hidden = body.rows.length === rows.length;
      more.lastElementChild.hidden = found.length <= limit;
    }

    heads.forEach((head, place) => {
      head.addEventListener("click", () => sortBy(place));
      head.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(place));
    });
    search?.addEventListener("input", show);
    k?.addEventListener("change", show);
    more.lastElementChild.addEventListener("click", () => {
      limit += MORE_ROWS;
      show();
    });
    box.querySelector(".csv")?.addEventListener("click", () => {
      save(box.closest("section").querySelector("h2").textContent, "csv", new Blob([csv]));
    });
    if (shown < rows.length) show();
  }

  const tables = JSON.parse(document.getElementById("embedded-tables").textContent);
  document.querySelectorAll(".table").forEach((box, place) => enliven(box, tables[place]));
})();
