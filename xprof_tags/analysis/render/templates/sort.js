// Sorts a table by the column whose heading is clicked. Children stay under their parents.
(() => {
  // A notebook runs this once for each report that it shows.
  if (window.xprofTagsSorts) return;
  window.xprofTagsSorts = true;

  function buildTree(rows) {
    const ancestors = [{ children: [] }];
    for (const row of rows) {
      const node = { row, children: [] };
      ancestors.length = Number(row.dataset.depth ?? 0) + 1;
      ancestors.at(-1).children.push(node);
      ancestors.push(node);
    }
    return ancestors[0];
  }

  function appendSorted(body, parent, compare) {
    for (const node of parent.children.sort(compare)) {
      body.append(node.row);
      appendSorted(body, node, compare);
    }
  }

  document.addEventListener("click", (event) => {
    const heading = event.target.closest(".xprof-tags .sortable > thead th");
    if (!heading) return;
    const column = heading.cellIndex;
    const previous = heading.getAttribute("aria-sort");
    const ascending = previous ? previous === "descending" : column === 0;
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");

    const compare = (one, other) => {
      const [a, b] = [one, other].map((node) => node.row.cells[column].dataset.value);
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      const order = column === 0 ? a.localeCompare(b, undefined, { numeric: true }) : a - b;
      return ascending ? order : -order;
    };
    const body = heading.closest("table").tBodies[0];
    appendSorted(body, buildTree(body.rows), compare);
  });
})();
