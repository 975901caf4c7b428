// The corrections of each set, their persistence in the browser, and their TOML form.

/** Format a string, number or boolean. Characters that could reorder or hide text are escaped. */
function formatTomlValue(value) {
  return JSON.stringify(value).replace(
    /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** Format `values` as a table, reusing the comments and unchanged lines of `source`. */
function formatTomlTable(source, values) {
  const remainingValues = new Map(Object.entries(values));
  const formatAssignment = (key) => {
    const formattedKey = /^[\w-]+$/.test(key) ? key : formatTomlValue(key);
    return `${formattedKey} = ${formatTomlValue(values[key])}`;
  };
  const lines = source.lines.flatMap(([key, text]) => {
    if (key === null) return [text];
    if (!remainingValues.delete(key)) return [];
    return [values[key] === source.values[key] ? text : formatAssignment(key)];
  });
  if (source.name !== null && source.lines.length === 0) {
    lines.push(`[${formatTomlValue(source.name)}]`);
  }
  return [lines.join("\n").trimEnd(), ...[...remainingValues.keys()].map(formatAssignment)].join(
    "\n",
  );
}

/** Return the 32-bit FNV-1a hash of `text` as eight hexadecimal digits. */
function hashText(text) {
  let hash = 0x811c9dc5;
  for (const character of text) hash = Math.imul(hash ^ character.codePointAt(0), 0x01000193);
  return (hash >>> 0).toString(16).padStart(8, "0");
}

function serializeValues(values) {
  return JSON.stringify(Object.entries(values).sort());
}

/**
 * The tables of overrides.toml and the changes made to them on this page.
 *
 * A draft is `{values, strokes}`: the keys of a table, and brush strokes on top of its mask.
 * Drafts are stored in localStorage until the table that they were based on changes.
 */
class OverrideStore {
  #tables;
  #drafts = new Map();
  #histories = new Map();
  #storageKey = `reflectfree:${location.pathname}`;
  isPersistent = true;

  constructor(tables, setNames) {
    this.#tables = new Map(tables.map((table) => [table.name, table]));
    try {
      for (const [name, base, draft] of JSON.parse(localStorage.getItem(this.#storageKey)) ?? []) {
        const isCurrent = base === serializeValues(this.getSavedValues(name));
        if (isCurrent && setNames.includes(name)) this.#drafts.set(name, draft);
      }
    } catch {
      this.isPersistent = false;
    }
    this.#persistDrafts();
  }

  get modifiedNames() {
    return [...this.#drafts.keys()];
  }

  isModified(name) {
    return this.#drafts.has(name);
  }

  canUndo(name) {
    return this.#histories.get(name)?.length > 0;
  }

  getSavedValues(name) {
    return this.#tables.get(name)?.values ?? {};
  }

  getDraft(name) {
    return this.#drafts.get(name) ?? { values: this.getSavedValues(name), strokes: [] };
  }

  /** Return the table as it is exported. A painted mask is named after its content. */
  getValues(name) {
    const { values, strokes } = this.getDraft(name);
    if (strokes.length === 0) return values;
    const stem = name
      .split("/")
      .at(-1)
      .replace(/\.[^.]*$/, "")
      .replace(/[^\w-]+/g, "_");
    const hash = hashText(JSON.stringify([name, values.mask, strokes]));
    return { ...values, mask: `mask_${stem.slice(0, 60)}_${hash}.png` };
  }

  /** Replace the draft. With `isContinuation`, the change shares the previous undo step. */
  setDraft(name, draft, isContinuation = false) {
    if (!this.#histories.has(name)) this.#histories.set(name, []);
    if (!isContinuation) this.#histories.get(name).push(this.getDraft(name));
    this.#storeDraft(name, draft);
  }

  undo(name) {
    if (this.canUndo(name)) this.#storeDraft(name, this.#histories.get(name).pop());
  }

  formatTable(name) {
    return formatTomlTable({ name, values: {}, lines: [] }, this.getValues(name));
  }

  /** Return overrides.toml with the drafts applied, or as it was read if `isSaved`. */
  formatDocument(isSaved = false) {
    const names = new Set([...this.#tables.keys(), ...(isSaved ? [] : this.#drafts.keys())]);
    const tables = [...names].map((name) => {
      const source = this.#tables.get(name) ?? { name, values: {}, lines: [] };
      const values = isSaved ? source.values : this.getValues(name);
      const hasContent =
        Object.keys(values).length > 0 || source.lines.some(([, text]) => text.includes("#"));
      return hasContent ? formatTomlTable(source, values) : "";
    });
    return `${tables.filter(Boolean).join("\n\n")}\n`;
  }

  #storeDraft(name, draft) {
    const isSaved = serializeValues(draft.values) === serializeValues(this.getSavedValues(name));
    if (isSaved && draft.strokes.length === 0) this.#drafts.delete(name);
    else this.#drafts.set(name, draft);
    this.#persistDrafts();
  }

  #persistDrafts() {
    const entries = [...this.#drafts].map(([name, draft]) => [
      name,
      serializeValues(this.getSavedValues(name)),
      draft,
    ]);
    try {
      localStorage.setItem(this.#storageKey, JSON.stringify(entries));
    } catch {
      this.isPersistent = false; // storage is disabled or full
    }
  }
}
