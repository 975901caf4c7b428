// The page's state, and the controls, pointer gestures and keys that change it.

const VIEWS = ["split", "result", "original", "removed", "layers"];
const LOAD_DELAY_MS = 60; // skips the sets that a held arrow key passes
const ZOOM_STEP = Math.SQRT2;
const WHEEL_PIXELS_PER_DOUBLING = 400;
const PAN_STEP_PIXELS = 120;
const STRENGTH_STEP = 0.05;
const PLACEHOLDERS = {
  failed: "This set failed, so there is no picture.",
  planned: "This set has not been processed yet.",
  skipped: "This set is skipped in overrides.toml.",
  lone: "This photo belongs to no set. Choose the mode “single” to clean it.",
  ignored: "This file was not used.",
};

const getElement = (id) => document.getElementById(id);
const { sets, tables, defaultStrength } = JSON.parse(getElement("report-data").textContent);
const store = new OverrideStore(
  tables,
  sets.map((set) => set.name),
);
const viewer = new Viewer(getElement("canvas"), updateZoomControls);
const state = {
  index: -1,
  view: "split",
  showsBothLayers: false,
  tool: "pan",
  dividerPosition: 0.5,
  heldKeys: new Set(),
  isSlidingStrength: false,
  exportedText: null,
  directory: null,
};

const getCurrentSet = () => sets[state.index];
const getCurrentDraft = () => store.getDraft(getCurrentSet().name);
const getStrength = () => getCurrentDraft().values.strength ?? defaultStrength;
const canEditImage = () => Boolean(viewer.images && getCurrentSet().isEditable);
const isPainting = () => canEditImage() && state.tool !== "pan" && !state.heldKeys.has(" ");

// Selection

async function selectSet(index) {
  if (index === state.index || !sets[index]) return;
  getElement(`set-${state.index}`)?.removeAttribute("aria-current");
  state.index = index;
  const set = sets[index];
  const row = getElement(`set-${index}`);
  row.ariaCurrent = "true";
  row.parentElement.open = true;
  row.scrollIntoView({ block: "nearest" });

  const details = getElement(`details-${index}`).content.cloneNode(true);
  getElement("files").replaceChildren(details.querySelector("section"));
  getElement("summary").replaceChildren(details);
  const savedValues = store.getSavedValues(set.name);
  setSelectOptions(
    "mode",
    set.modes.map((mode) => [mode, mode]),
    savedValues.mode,
  );
  setSelectOptions("reference", set.references, savedValues.reference);
  getElement("placeholder").textContent = set.layersUrl
    ? "Loading…"
    : (PLACEHOLDERS[set.section] ?? "No picture.");
  viewer.setImages(null);
  updatePage();
  if (set.layersUrl) await loadImages(index);
}

async function loadImages(index) {
  const isCurrent = () => index === state.index && !viewer.images;
  try {
    await new Promise((resolve) => setTimeout(resolve, LOAD_DELAY_MS));
    const assets = isCurrent() && (await loadAssets(sets[index].layersUrl));
    const images = isCurrent() && (await SetImages.decode(assets));
    if (!isCurrent()) return images && images.close();
    viewer.setImages(images);
    state.showsBothLayers = Boolean(images.alternative);
    getElement("placeholder").textContent = "";
    redrawMask();
    updatePage();
  } catch {
    if (isCurrent())
      getElement("placeholder").textContent =
        "Cannot load the picture. Keep report_files beside this page.";
  }
}

function setSelectOptions(id, choices, savedValue) {
  const options = [["", "automatic"], ...choices];
  if (savedValue !== undefined && !options.some(([value]) => value === savedValue)) {
    options.push([savedValue, formatTomlValue(savedValue)]);
  }
  getElement(id).replaceChildren(...options.map(([value, label]) => new Option(label, value)));
}

// Corrections

/** Set one key of the current table. A value equal to `defaultValue` removes the key. */
function setValue(key, value, defaultValue, isContinuation = false) {
  if (!getCurrentSet().isEditable) return;
  const draft = getCurrentDraft();
  const values = { ...draft.values, [key]: value };
  const savedValue = store.getSavedValues(getCurrentSet().name)[key];
  if (value === defaultValue && value !== savedValue) delete values[key];
  if (key === "mode" && value && value !== "burst") delete values.swap; // batch would reject it
  store.setDraft(getCurrentSet().name, { ...draft, values }, isContinuation);
  updatePage();
}

function setStrength(strength, isContinuation = false) {
  const roundedStrength = Math.round(clamp(strength, 0, 1) * 100) / 100;
  if (canEditImage()) setValue("strength", roundedStrength, defaultStrength, isContinuation);
}

function replaceDraft(draft) {
  store.setDraft(getCurrentSet().name, draft);
  redrawMask();
  updatePage();
}

function addStroke(stroke) {
  const { values, strokes } = getCurrentDraft();
  replaceDraft({ values, strokes: [...strokes, stroke] });
}

function clearMask() {
  const { mask, ...values } = getCurrentDraft().values;
  // A mask that comes from --mask cannot be unset for one set, so it is painted over.
  const hasDefaultMask =
    viewer.images.mask && !("mask" in store.getSavedValues(getCurrentSet().name));
  replaceDraft({ values, strokes: hasDefaultMask ? [{ tool: "remove", points: [] }] : [] });
}

function undoChange() {
  store.undo(getCurrentSet().name);
  redrawMask();
  updatePage();
}

function redrawMask() {
  viewer.mask?.redraw(
    selectBaseMask(store, getCurrentSet().name, viewer.images.mask),
    getCurrentDraft().strokes,
  );
}

function setView(view) {
  state.showsBothLayers = view === "layers";
  if (view !== "layers") state.view = view;
  updatePage();
}

function setTool(tool) {
  state.tool = tool;
  if (tool !== "pan" && state.view !== "removed") setView("result");
  else updatePage();
}

// Display

function getCurrentView() {
  if (state.heldKeys.has("o")) return "original";
  return state.showsBothLayers && viewer.images?.alternative ? "layers" : state.view;
}

function setPressedButton(attribute, value) {
  for (const button of document.querySelectorAll(`[data-${attribute}]`)) {
    button.ariaPressed = button.dataset[attribute] === String(value);
  }
}

function updatePage() {
  updateViewer();
  updateCorrections();
  updateRow(state.index);
  updateStatus();
}

function updateViewer() {
  const view = getCurrentView();
  viewer.settings = {
    view,
    strength: getStrength(),
    isSwapped: getCurrentDraft().values.swap ?? false,
    showsTint: state.tool !== "pan" && view !== "original" && getElement("tint").checked,
    dividerPosition: state.dividerPosition,
  };
  viewer.requestRender();
  setPressedButton("view", view);
  document.querySelector("[data-view=layers]").hidden = !viewer.images?.alternative;
  getElement("divider").hidden = getElement("split-labels").hidden =
    !viewer.images || view !== "split";
  getElement("divider").style.left = `${100 * state.dividerPosition}%`;
  getElement("layer-choices").hidden = view !== "layers";
  getElement("stage").classList.toggle("painting", isPainting());
  getElement("brush-cursor").hidden ||= !isPainting();
  getElement("brush-cursor").style.width = `${getElement("brush-size").value}px`;
}

function updateCorrections() {
  const set = getCurrentSet();
  const values = store.getValues(set.name);
  const savedValues = store.getSavedValues(set.name);
  const isSwapped = values.swap ?? false;
  const hasOverrides = Object.keys(values).length > 0;
  getElement("corrections").hidden = !set.isEditable;
  getElement("image-controls").hidden = !set.layersUrl;
  getElement("brush-controls").hidden = state.tool === "pan";
  getElement("swap-field").hidden = (values.mode ?? set.mode) !== "burst" && !isSwapped;
  getElement("reference-field").hidden = set.references.length < 2;
  getElement("strength").value = getStrength();
  getElement("strength-value").value = `${Math.round(100 * getStrength())}%`;
  getElement("brush-size-value").value = `${getElement("brush-size").value} px`;
  getElement("swap").checked = isSwapped;
  getElement("skip").checked = values.skip ?? false;
  getElement("mode").value = values.mode ?? "";
  getElement("reference").value = values.reference ?? "";
  getElement("undo").disabled = !store.canUndo(set.name);
  getElement("protect-all").disabled = getElement("clear-mask").disabled = !viewer.images;
  getElement("reset").disabled = getElement("table").hidden = !hasOverrides;
  getElement("table").textContent = store.formatTable(set.name);
  getElement("rerun-note").hidden =
    values.mode === savedValues.mode &&
    values.reference === savedValues.reference &&
    (isSwapped === (savedValues.swap ?? false) || Boolean(viewer.images?.alternative));
  setPressedButton("tool", state.tool);
  setPressedButton("swap", isSwapped);
}

function updateRow(index) {
  const { name } = sets[index];
  const { classList } = getElement(`set-${index}`);
  classList.toggle("overridden", Object.keys(store.getSavedValues(name)).length > 0);
  classList.toggle("modified", store.isModified(name));
  classList.toggle("excluded", Boolean(store.getDraft(name).values.skip));
}

function hasUnexportedChanges() {
  return store.modifiedNames.length > 0 && store.formatDocument() !== state.exportedText;
}

function updateStatus() {
  const count = store.modifiedNames.length;
  if (state.exportedText === store.formatDocument()) return; // keeps the export's message
  getElement("status").textContent = count
    ? `${count} ${count === 1 ? "set" : "sets"} changed, not exported`
    : "";
}

function updateZoomControls() {
  getElement("zoom").value = viewer.images ? `${Math.round(100 * viewer.zoom)}%` : "";
  getElement("zoom-fit").ariaPressed = viewer.isFitted;
  getElement("zoom-actual").ariaPressed = !viewer.isFitted && viewer.zoom === 1;
}

// Export

async function exportCorrections(savesToDirectory) {
  try {
    if (savesToDirectory)
      state.directory ??= await showDirectoryPicker({ id: "reflectfree", mode: "readwrite" });
    const text = store.formatDocument();
    const files = await createExportFiles(store, sets);
    if (savesToDirectory)
      await saveFiles(state.directory, files, [
        store.formatDocument(true),
        state.exportedText ?? "",
      ]);
    else await downloadFiles(files);
    state.exportedText = text;
    const maskCount = files.length - 1;
    const names = `overrides.toml${maskCount ? ` and ${maskCount} ${maskCount === 1 ? "mask" : "masks"}` : ""}`;
    getElement("status").textContent = savesToDirectory
      ? `Saved ${names}. Run batch again, then reload.`
      : `Move the downloaded ${names} beside report.html, run batch again, then reload.`;
  } catch (error) {
    state.directory = null;
    if (error.name !== "AbortError") {
      getElement("status").textContent =
        `Not exported: ${error.message ?? "a file in report_files is missing"}.`;
    }
  }
}

async function copyCommand(button) {
  const code = getElement("files").querySelector("pre code");
  getSelection().selectAllChildren(code);
  await navigator.clipboard.writeText(code.textContent);
  button.textContent = "Copied";
}

// Pointer gestures

/** Call `onMove` with each pointer movement until the button is released, then `onEnd`. */
function trackDrag(event, onMove, onEnd) {
  const controller = new AbortController();
  event.target.setPointerCapture(event.pointerId);
  event.target.addEventListener("pointermove", onMove, { signal: controller.signal });
  event.target.addEventListener(
    "lostpointercapture",
    () => {
      controller.abort();
      onEnd?.();
    },
    { once: true },
  );
}

function startStroke(event) {
  const { images, mask } = viewer;
  const radius =
    ((getElement("brush-size").valueAsNumber / 2) * devicePixelRatio) / viewer.zoom / images.width;
  const stroke = { tool: state.tool, radius, points: [] };
  const addPoint = (pointerEvent) => {
    if (viewer.images !== images) return;
    const { x, y } = viewer.getImagePoint(pointerEvent);
    const point = [x, y].map((coordinate) => Number((coordinate / images.width).toFixed(5)));
    const [lastX, lastY] = stroke.points.at(-1) ?? [Infinity, Infinity];
    if (Math.hypot(point[0] - lastX, point[1] - lastY) < radius / STAMPS_PER_RADIUS) return;
    stroke.points.push(point);
    mask.drawStroke(stroke, stroke.points.length - 1);
    viewer.requestRender();
  };
  addPoint(event);
  trackDrag(event, addPoint, () => viewer.images === images && addStroke(stroke));
}

function startPan(event) {
  let previous = event;
  trackDrag(event, (current) => {
    if (viewer.images)
      viewer.panBy(current.clientX - previous.clientX, current.clientY - previous.clientY);
    previous = current;
  });
}

function moveDivider({ clientX }) {
  const { left, width } = viewer.canvas.getBoundingClientRect();
  state.dividerPosition = clamp((clientX - left) / width, 0, 1);
  updateViewer();
}

function moveBrushCursor({ offsetX, offsetY }) {
  getElement("brush-cursor").hidden = !isPainting();
  Object.assign(getElement("brush-cursor").style, { left: `${offsetX}px`, top: `${offsetY}px` });
}

function zoomBy(factor, pointerEvent) {
  if (viewer.images) viewer.setZoom(viewer.zoom * factor, pointerEvent);
}

function toggleZoom(pointerEvent) {
  if (viewer.images && viewer.isFitted) viewer.setZoom(1, pointerEvent);
  else viewer.zoomToFit();
}

// Keys

function scaleBrush(factor) {
  getElement("brush-size").value *= factor;
  updatePage();
}

const KEY_ACTIONS = {
  ...Object.fromEntries(VIEWS.map((view, index) => [index + 1, () => setView(view)])),
  j: () => selectSet(state.index + 1),
  k: () => selectSet(state.index - 1),
  arrowdown: () => selectSet(state.index + 1),
  arrowright: () => selectSet(state.index + 1),
  arrowup: () => selectSet(state.index - 1),
  arrowleft: () => selectSet(state.index - 1),
  home: () => selectSet(0),
  end: () => selectSet(sets.length - 1),
  z: () => toggleZoom(),
  "+": () => zoomBy(ZOOM_STEP),
  "=": () => zoomBy(ZOOM_STEP),
  "-": () => zoomBy(1 / ZOOM_STEP),
  ",": () => setStrength(getStrength() - STRENGTH_STEP),
  ".": () => setStrength(getStrength() + STRENGTH_STEP),
  v: () => setTool("pan"),
  p: () => setTool("protect"),
  r: () => setTool("remove"),
  "[": () => scaleBrush(0.8),
  "]": () => scaleBrush(1.25),
  s: () => getElement("swap-field").hidden || getElement("swap").click(),
  x: () => getElement("skip").click(),
  e: () => exportCorrections(false),
  "?": () => getElement("shortcuts").showModal(),
};
const PAN_DIRECTIONS = {
  arrowleft: [1, 0],
  arrowright: [-1, 0],
  arrowup: [0, 1],
  arrowdown: [0, -1],
};

function getKeyAction(event) {
  const key = event.key.toLowerCase();
  const isAltGraph = event.getModifierState("AltGraph");
  if ((event.ctrlKey || event.metaKey) && !isAltGraph)
    return key === "z" && !event.shiftKey && undoChange;
  if (event.altKey && /^(\w|arrow.*)$/.test(key)) return null;
  // A control that was reached with Tab keeps its own keys. One that was clicked has no focus.
  if (event.target.matches("select") || getElement("shortcuts").open) return null;
  if (event.target.matches("input[type=range]") && /^(arrow|home|end)/.test(key)) return null;
  if (key === "o" || (key === " " && event.target === document.body)) {
    return () => {
      state.heldKeys.add(key);
      updateViewer();
    };
  }
  if (event.shiftKey && key in PAN_DIRECTIONS) {
    return () =>
      viewer.images && viewer.panBy(...PAN_DIRECTIONS[key].map((sign) => sign * PAN_STEP_PIXELS));
  }
  return KEY_ACTIONS[key];
}

// Start-up

function bindControls() {
  const bind = (id, type, listener) => getElement(id).addEventListener(type, listener);
  bind("strength", "input", ({ target }) => {
    setStrength(target.valueAsNumber, state.isSlidingStrength);
    state.isSlidingStrength = true;
  });
  bind("strength", "change", () => (state.isSlidingStrength = false));
  for (const key of ["swap", "skip"])
    bind(key, "change", ({ target }) => setValue(key, target.checked, false));
  for (const key of ["mode", "reference"]) {
    bind(key, "change", ({ target }) => {
      setValue(key, target.value, "");
      target.blur();
    });
  }
  bind("brush-size", "input", updatePage);
  bind("tint", "change", updatePage);
  bind("protect-all", "click", () => addStroke({ tool: "protect", points: [] }));
  bind("clear-mask", "click", clearMask);
  bind("undo", "click", undoChange);
  bind("reset", "click", () => replaceDraft({ values: {}, strokes: [] }));
  bind("zoom-fit", "click", () => viewer.zoomToFit());
  bind("zoom-actual", "click", () => viewer.images && viewer.setZoom(1));
  bind("export", "click", () => exportCorrections(false));
  bind("save", "click", () => exportCorrections(true));
  bind("help", "click", () => getElement("shortcuts").showModal());
  bind("divider", "pointerdown", (event) => trackDrag(event, moveDivider));
  bind("canvas", "pointerdown", (event) =>
    (isPainting() && event.button === 0 ? startStroke : startPan)(event),
  );
  bind("canvas", "pointermove", moveBrushCursor);
  bind("canvas", "pointerleave", () => (getElement("brush-cursor").hidden = true));
  bind("canvas", "dblclick", (event) => isPainting() || toggleZoom(event));
  bind("canvas", "wheel", (event) => {
    event.preventDefault();
    zoomBy(2 ** (-event.deltaY / WHEEL_PIXELS_PER_DOUBLING), event);
  });

  addEventListener("click", ({ target, detail: clickCount }) => {
    const button = target.closest("button");
    const { index, view, tool, swap } = button?.dataset ?? {};
    if (index) selectSet(Number(index));
    if (view) setView(view);
    if (tool) setTool(tool);
    if (swap) setValue("swap", swap === "true", false);
    if (button?.matches(".copy")) copyCommand(button);
    if (clickCount > 0) target.closest("button, input, summary")?.blur();
  });
  addEventListener("keydown", (event) => {
    const action = getKeyAction(event);
    if (!action) return;
    event.preventDefault();
    action();
  });
  addEventListener(
    "keyup",
    ({ key }) => state.heldKeys.delete(key.toLowerCase()) && updateViewer(),
  );
  addEventListener("blur", () => {
    state.heldKeys.clear();
    updateViewer();
  });
  addEventListener("beforeunload", (event) => {
    if (!store.isPersistent && hasUnexportedChanges()) event.preventDefault();
  });
}

getElement("save").hidden = !("showDirectoryPicker" in window);
if (sets.length > 0) {
  bindControls();
  sets.keys().forEach(updateRow);
  selectSet(
    Math.max(
      0,
      sets.findIndex((set) => set.layersUrl),
    ),
  );
}
