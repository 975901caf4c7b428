// Export of overrides.toml and the painted masks, as downloads or straight into a directory.

const OVERRIDES_FILE_NAME = "overrides.toml";
const DOWNLOAD_INTERVAL_MS = 200; // browsers drop downloads that start in quick succession

/** Resolve to the files to export. overrides.toml is last, so it never names a missing mask. */
async function createExportFiles(store, sets) {
  const files = [];
  for (const { name, layersUrl } of sets) {
    const { strokes } = store.getDraft(name);
    if (strokes.length === 0) continue;
    if (!layersUrl) throw new Error(`${name} has a painted mask but no picture; reset it`);
    const assets = await loadAssets(layersUrl);
    const mask = new MaskCanvas(assets.layers.width, assets.layers.height);
    const baseMask = selectBaseMask(store, name, assets.mask);
    mask.redraw(baseMask && (await decodeImage(baseMask)), strokes);
    files.push(
      new File([await mask.canvas.convertToBlob()], store.getValues(name).mask, {
        type: "image/png",
      }),
    );
  }
  return [
    ...files,
    new File([store.formatDocument()], OVERRIDES_FILE_NAME, { type: "application/toml" }),
  ];
}

async function downloadFiles(files) {
  for (const file of files) {
    const link = Object.assign(document.createElement("a"), {
      href: URL.createObjectURL(file),
      download: file.name,
    });
    link.click();
    await new Promise((resolve) => setTimeout(resolve, DOWNLOAD_INTERVAL_MS));
  }
}

/** Resolve to the text of a file in `directory`, or to null if there is no such file. */
async function readTextFile(directory, name) {
  const handle = await directory.getFileHandle(name).catch(() => null);
  return handle && (await handle.getFile()).text();
}

/** Write `files` beside the report. An overrides.toml not among `knownTexts` needs confirmation. */
async function saveFiles(directory, files, knownTexts) {
  if ((await readTextFile(directory, "report.html")) === null) {
    throw new Error("choose the directory that contains report.html");
  }
  const removeWhitespace = (text) => text.replace(/\s/g, "");
  const existingText = await readTextFile(directory, OVERRIDES_FILE_NAME);
  if (existingText && !knownTexts.map(removeWhitespace).includes(removeWhitespace(existingText))) {
    if (!confirm("overrides.toml has changed since this report was written. Replace it?")) {
      throw new Error("overrides.toml was kept; run batch to update the report");
    }
  }
  for (const file of files) {
    const handle = await directory.getFileHandle(file.name, { create: true });
    await file.stream().pipeTo(await handle.createWritable());
  }
}
