// The buttons that change something in the daemon. A button gives its route and body. With
// data-dialog it first asks, and the fields of that form are added to the body.

const PATIENCE_MS = 15000;
const TOAST_MS = 5000;

export function enableActions(api, refresh) {
  const toast = document.getElementById("toast");
  let fading;

  async function post(route, body) {
    const response = await fetch(api(route), {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(PATIENCE_MS),
    }).catch(() => {
      throw new Error("The daemon did not answer, so this may not have been done.");
    });
    if (response.status === 400) throw new Error(`Not done: ${(await response.json()).error}`);
    if (!response.ok) throw new Error(`Not done: ${await response.text()}`);
  }

  async function act({ route, bodies, done }, fields = {}) {
    try {
      for (const body of JSON.parse(bodies)) await post(route, { ...body, ...fields });
    } finally {
      refresh();
    }
    say(done, "fine");
  }

  function say(words, level) {
    clearTimeout(fading);
    Object.assign(toast, { textContent: words, className: level, hidden: false });
    fading = setTimeout(() => (toast.hidden = true), level === "fine" ? TOAST_MS : 4 * TOAST_MS);
  }

  function ask(action) {
    const dialog = document.getElementById(action.dialog);
    const form = dialog.querySelector("form");
    const problem = form.querySelector(".problem");
    const confirm = form.querySelector("[type=submit]");
    form.reset();
    problem.textContent = "";
    form.querySelector(".subject").textContent = action.subject;
    form.querySelector(".cancel").onclick = () => dialog.close();
    form.onsubmit = async (event) => {
      event.preventDefault();
      confirm.disabled = true;
      await act(action, Object.fromEntries(new FormData(form))).then(
        () => dialog.close(),
        (error) => (problem.textContent = error.message),
      );
      confirm.disabled = false;
    };
    dialog.showModal();
  }

  document.addEventListener("click", (event) => {
    const button = event.target.closest("button[data-route]");
    if (!button) return;
    // A copy, because a live update may give the button another meaning while a dialog is open.
    const action = { ...button.dataset };
    if (action.dialog) ask(action);
    else act(action).catch((error) => say(error.message, "page"));
  });
}
