// Brings part of the page up to date in place, so that the elements under a reader's pointer,
// focus and selection live on. A child with a data-key keeps its element wherever it moves; the
// others are paired in order with those of the same name.
//
// Say the rows were A, B, C and are now B, C, A, and B's name is selected. Moving B would drop the
// selection, so B and C stay and A is moved past them. If A had the focus, it is given it again.

/**
 * Makes the children of `shown` like those of `fresh`. With `hold`, selected text is left as it is.
 * Returns whether any was.
 */
export function patch(shown, fresh, hold = false) {
  const selection = getSelection();
  const selected = (node) => !selection.isCollapsed && selection.containsNode(node, true);
  const focused = document.activeElement;
  const card = focused.parentElement?.closest("[tabindex]");
  // A selection may delay a figure, but never the news of whether the model is fine.
  const mayHold = (node) => hold && selected(node) && !node.parentElement.closest("[data-never-held]");
  let held = false;

  function update(node, model) {
    if (node.nodeType === Node.TEXT_NODE) {
      if (node.data === model.data) return;
      if (mayHold(node)) held = true;
      else rewrite(node, model.data);
    } else if (!node.hasAttribute("data-drawn") && !node.isEqualNode(model)) {
      copyAttributes(node, model);
      updateChildren(node, model);
    }
  }

  function updateChildren(parent, model) {
    const spare = new Map();
    for (const child of parent.childNodes) {
      if (!spare.get(identity(child))?.push(child)) spare.set(identity(child), [child]);
    }
    const wanted = [...model.childNodes].map((child) => {
      const twin = spare.get(identity(child))?.shift();
      if (twin) update(twin, child);
      return twin ?? child;
    });
    for (const node of [...spare.values()].flat()) node.remove();
    let next = parent.firstChild;
    for (const node of wanted) {
      const stays = node === next || (node.parentNode === parent && hold && selected(node));
      if (!stays) parent.insertBefore(node, next);
      else if (next && !precedes(node, next)) next = node.nextSibling;
    }
  }

  updateChildren(shown, fresh);
  // If the focused element has gone, its card takes the focus, so that Tab carries on from there.
  const heir = focused.isConnected ? focused : card;
  if (document.activeElement !== focused) heir?.focus({ preventScroll: true });
  return held;
}

const identity = (node) => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.key ?? ""}`;

const precedes = (node, other) =>
  other.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_PRECEDING;

// Only the part that differs is replaced, which leaves a selection in the rest where it was.
function rewrite(node, text) {
  const old = node.data;
  const most = Math.min(old.length, text.length);
  let head = 0;
  let tail = 0;
  while (head < most && old[head] === text[head]) head++;
  while (head + tail < most && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
}

// Whether a fold is open is the reader's choice, so `open` is left alone.
function copyAttributes(element, model) {
  for (const name of element.getAttributeNames()) {
    if (!model.hasAttribute(name) && name !== "open") element.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (element.getAttribute(name) !== value && name !== "open") element.setAttribute(name, value);
  }
}
