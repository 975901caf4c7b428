// Loading and decoding of a set's images. See assets.py for the file format.

const MIN_PYRAMID_SIDE = 1024;

/** Resolve to the object that the script at `url` assigns to its element. */
function loadAssets(url) {
  const script = document.createElement("script");
  return new Promise((resolve, reject) => {
    script.onload = () => resolve(script.assets);
    script.onerror = reject;
    script.src = url;
    document.head.append(script);
  }).finally(() => script.remove());
}

async function decodeImage(dataUrl) {
  return createImageBitmap(await (await fetch(dataUrl)).blob());
}

/** Resolve to the image at full size, half size and so on, for fast drawing at any zoom. */
async function decodePyramid(dataUrl) {
  const levels = [await decodeImage(dataUrl)];
  while (Math.max(levels.at(-1).width, levels.at(-1).height) > MIN_PYRAMID_SIDE) {
    const { width, height } = levels.at(-1);
    levels.push(
      await createImageBitmap(levels.at(-1), {
        resizeWidth: Math.ceil(width / 2),
        resizeHeight: Math.ceil(height / 2),
        resizeQuality: "low", // bilinear sampling at half size averages 2 x 2 pixels
      }),
    );
  }
  return levels;
}

/** Decode one choice of layers. Without a transmission, nothing was removed. */
async function decodeLayers(layers) {
  const [original, transmission] = await Promise.all([
    decodePyramid(layers.original),
    layers.transmission && decodePyramid(layers.transmission),
  ]);
  return {
    original,
    transmission: transmission ?? original,
    appliedStrength: layers.appliedStrength ?? 1,
    luts: createLuts(layers.linearizationLut),
  };
}

/** The decoded images of one set. */
class SetImages {
  static async decode(assets) {
    const [layers, alternative, mask] = await Promise.all([
      decodeLayers(assets.layers),
      assets.alternative && decodeLayers(assets.alternative),
      assets.mask && decodeImage(assets.mask),
    ]);
    const { width, height } = assets.layers;
    return Object.assign(new SetImages(), {
      width,
      height,
      layers,
      alternative,
      mask,
      isSwapped: assets.isSwapped,
    });
  }

  /** Return the layers for a value of `swap`, or the saved ones if there are no others. */
  getLayers(isSwapped) {
    return (isSwapped !== this.isSwapped && this.alternative) || this.layers;
  }

  /** Free the bitmaps now: the garbage collector does not account for their size. */
  close() {
    for (const layers of [this.layers, this.alternative].filter(Boolean)) {
      for (const bitmap of [...layers.original, ...layers.transmission]) bitmap.close();
    }
    this.mask?.close();
  }
}
