// Every page works without this file. It adds live updates, dropping files and a few comforts.

const main = document.querySelector("main");

/** Fetches the page again until the server stops calling it live. */
async function follow() {
  // What the server sent, which a reader's clicks and typing do not change.
  const served = new WeakMap([...main.children].map((child) => [child, child.outerHTML]));
  let pause = 500;
  while (main.hasAttribute("data-live")) {
    await new Promise((resume) => setTimeout(resume, pause));
    pause = Math.min(pause * 1.2, 4000);
    if (document.hidden) continue;
    const response = await fetch(location.href, { signal: AbortSignal.timeout(30_000) }).catch(() => null);
    // The sign-in has ended, or the page is gone. The server's own page says which.
    if (response?.redirected || [403, 404, 410].includes(response?.status)) return location.reload();
    const text = response?.ok && (await response.text().catch(() => null));
    document.querySelector("#offline").hidden = Boolean(text);
    if (!text) continue;
    const fresh = new DOMParser().parseFromString(text, "text/html");
    document.title = fresh.title;
    update(fresh.querySelector("main"), served);
  }
}

/** Replaces only the children of <main> that changed, so the rest keep their state. */
function update(fresh, served) {
  const focused = document.activeElement.getAttribute("href");
  const unused = new Set(main.children);
  const children = [...fresh.children].map((child) => {
    const html = child.outerHTML;
    const kept = [...unused].find((old) => served.get(old) === html) ?? child;
    unused.delete(kept);
    served.set(kept, html);
    return kept;
  });
  for (const old of unused) old.remove();
  children.forEach((child, place) => {
    if (main.children[place] !== child) main.insertBefore(child, main.children[place] ?? null);
  });
  if (focused && document.activeElement === document.body) {
    main.querySelector(`a[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }
  main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
}

function acceptDrops(form) {
  const inputs = [...form.querySelectorAll("input[type=file]")];
  // Past the limit, the server hangs up before a browser will read its answer.
  const checkSize = () => {
    const bytes = inputs.reduce((sum, input) => sum + (input.files[0]?.size ?? 0), 0);
    const most = form.dataset.mostMb;
    inputs[1].setCustomValidity(bytes > most * 2 ** 20 - 4096 ? `The files are past ${most} MiB together.` : "");
  };
  form.addEventListener("change", checkSize);
  for (const input of inputs) {
    const zone = input.closest(".drop");
    zone.addEventListener("dragover", (event) => {
      event.preventDefault();
      zone.classList.add("over");
    });
    zone.addEventListener("dragleave", () => zone.classList.remove("over"));
    zone.addEventListener("drop", (event) => {
      event.preventDefault();
      zone.classList.remove("over");
      const files = [...event.dataTransfer.files].slice(0, 2);
      files.forEach((file, place) => {
        const one = new DataTransfer();
        one.items.add(file);
        (files.length > 1 ? inputs[place] : input).files = one.files;
      });
      checkSize();
    });
  }
}

// A record under the pointer lights up with its line and its other place.
main.addEventListener("pointerover", ({ target }) => {
  for (const each of main.querySelectorAll(".lit")) each.classList.remove("lit");
  const pair = target.closest("[data-pair]")?.dataset.pair;
  if (pair === undefined) return;
  for (const each of target.closest(".permutation").querySelectorAll(`[data-pair="${pair}"]`)) {
    each.classList.add("lit");
  }
});

main.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select")) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});

// A browser keeps an address's anchor through the redirect to sign-in, but never sends it.
const next = main.querySelector("input[name=next]");
if (next && !next.value.includes("#")) next.value += location.hash;

main.querySelectorAll("form.compare").forEach(acceptDrops);
follow();
