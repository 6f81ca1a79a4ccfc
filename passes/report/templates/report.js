// Sorts the table by the clicked heading. Cells without a value go last either way.
const headings = [...document.querySelectorAll("thead th")];
headings.forEach((heading, column) => heading.addEventListener("click", () => {
  const flipped = {ascending: "descending", descending: "ascending"}[heading.ariaSort];
  const order = flipped ?? heading.dataset.first ?? "ascending";
  headings.forEach(each => each.ariaSort = each === heading ? order : null);
  const sign = order === "ascending" ? 1 : -1;
  const body = document.querySelector("tbody");
  body.append(...[...body.rows].sort((first, second) => {
    const [a, b] = [first.cells[column], second.cells[column]];
    if (a.dataset.value === undefined) return sign * a.textContent.localeCompare(b.textContent, "en", {numeric: true});
    return !a.dataset.value - !b.dataset.value || sign * (a.dataset.value - b.dataset.value);
  }));
}));
