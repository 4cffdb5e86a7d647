"use strict";

// Sorting, filtering and folding for each table. Without script, every row simply shows.
for (const listing of document.querySelectorAll(".listing")) {
  const body = listing.querySelector("tbody");
  const search = listing.querySelector("input");
  const headings = [...listing.querySelectorAll("th")];
  const rows = [...body.rows];
  const texts = new Map(rows.map((row) => [row, row.textContent.toLowerCase()]));
  const limit = Number(listing.dataset.rows);
  const footer = listing.appendChild(document.createElement("p"));
  const status = footer.appendChild(document.createElement("output"));
  const toggle = footer.appendChild(document.createElement("button"));
  const collator = new Intl.Collator("en", { numeric: true });
  let folded = true;

  const show = () => {
    const words = (search?.value ?? "").toLowerCase().split(/\s+/);
    const matching = rows.filter((row) => words.every((word) => texts.get(row).includes(word)));
    const shown = new Set(folded ? matching.slice(0, limit) : matching);
    for (const row of rows) row.hidden = !shown.has(row);
    status.textContent = `${shown.size.toLocaleString("en")} of ${matching.length.toLocaleString("en")}`;
    if (!matching.length) status.textContent = "Nothing matches";
    toggle.textContent = folded ? "Show all" : "Show fewer";
    toggle.hidden = matching.length <= limit;
    footer.hidden = rows.length <= limit && matching.length === rows.length;
  };

  const sortKey = (cell) => {
    if ("value" in cell.dataset) return Number(cell.dataset.value);
    const text = cell.textContent.trim();
    return cell.classList.contains("n") ? Number(text.replaceAll(",", "")) || 0 : text;
  };

  const sort = (heading, column) => {
    const first = heading.classList.contains("n") ? "descending" : "ascending";
    const reversed = { ascending: "descending", descending: "ascending" };
    const order = reversed[heading.getAttribute("aria-sort")] ?? first;
    for (const each of headings) each.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);
    const keys = new Map(rows.map((row) => [row, sortKey(row.cells[column])]));
    const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));
    const sign = order === "ascending" ? 1 : -1;
    rows.sort((a, b) => sign * compare(keys.get(a), keys.get(b)));
    body.replaceChildren(...rows);
    show();
  };

  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    button.addEventListener("click", () => sort(heading, column));
    heading.append(button);
  });
  toggle.addEventListener("click", () => {
    folded = !folded;
    show();
  });
  if (search) {
    search.hidden = false;
    search.addEventListener("input", show);
  }
  show();
}
