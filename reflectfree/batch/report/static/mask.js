// A mask painted with a soft brush: white removes the reflection, black protects the photo.
//
// A stroke is `{tool, radius, points}`, in units of the photo's width. Without points, it fills.

const MAX_MASK_SIDE = 2048;
const BRUSH_HARDNESS = 0.6;
const STAMPS_PER_RADIUS = 4;

class MaskCanvas {
  constructor(photoWidth, photoHeight) {
    const scale = Math.min(1, MAX_MASK_SIDE / Math.max(photoWidth, photoHeight));
    this.canvas = new OffscreenCanvas(
      Math.ceil(photoWidth * scale),
      Math.ceil(photoHeight * scale),
    );
    this.context = this.canvas.getContext("2d", { alpha: false, willReadFrequently: true });
    this.revision = 0;
    this.isBlank = true;
  }

  /** Draw `strokes` over `baseImage`, or over white if there is none. */
  redraw(baseImage, strokes) {
    this.drawStroke({ tool: "remove", points: [] });
    if (baseImage) this.context.drawImage(baseImage, 0, 0, this.canvas.width, this.canvas.height);
    for (const stroke of strokes) this.drawStroke(stroke);
    this.isBlank = !baseImage && strokes.length === 0;
  }

  /** Draw the segments of `stroke` that end at its points from `startIndex` on. */
  drawStroke({ tool, radius, points }, startIndex = 0) {
    const { context, canvas } = this;
    const level = tool === "protect" ? 0 : 255;
    const getColor = (opacity) => `rgb(${level} ${level} ${level} / ${opacity})`;
    this.revision += 1;
    this.isBlank = false;
    if (points.length === 0) {
      context.fillStyle = getColor(1);
      context.fillRect(0, 0, canvas.width, canvas.height);
      return;
    }
    const gradient = context.createRadialGradient(0, 0, BRUSH_HARDNESS, 0, 0, 1);
    gradient.addColorStop(0, getColor(1));
    gradient.addColorStop(0.5, getColor(0.3));
    gradient.addColorStop(1, getColor(0));
    context.fillStyle = gradient;
    const scale = radius * canvas.width;
    for (let index = startIndex; index < points.length; index += 1) {
      const [startX, startY] = points[Math.max(0, index - 1)];
      const [deltaX, deltaY] = [points[index][0] - startX, points[index][1] - startY];
      const stampCount = Math.max(
        1,
        Math.round((Math.hypot(deltaX, deltaY) / radius) * STAMPS_PER_RADIUS),
      );
      for (let stamp = 1; stamp <= stampCount; stamp += 1) {
        const x = (startX + (deltaX * stamp) / stampCount) * canvas.width;
        const y = (startY + (deltaY * stamp) / stampCount) * canvas.width;
        context.setTransform(scale, 0, 0, scale, x, y);
        context.fillRect(-1, -1, 2, 2);
      }
    }
    context.resetTransform();
  }
}

/** Return the mask that the set was processed with, unless the draft has cleared it. */
function selectBaseMask(store, name, savedMask) {
  return store.getDraft(name).values.mask === store.getSavedValues(name).mask ? savedMask : null;
}
