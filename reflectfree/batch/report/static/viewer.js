// The zoomable canvas. Only visible pixels are blended, so the cost does not grow with the photo.

const MAX_ZOOM = 8;
const FIT_MARGIN_PIXELS = 12;

function clamp(value, minimum, maximum) {
  return Math.min(maximum, Math.max(minimum, value));
}

/** Shows one pane, or two side by side with the same viewport. Lengths are in device pixels. */
class Viewer {
  #context;
  #scratchContext = new OffscreenCanvas(1, 1).getContext("2d", {
    alpha: false,
    willReadFrequently: true,
  });
  #samples = new Map();
  #samplesKey = "";
  #requestedZoom = 0;
  #center = { x: 0, y: 0 };
  #isScheduled = false;

  /** `{view, strength, isSwapped, showsTint, dividerPosition}` */
  settings = {};
  images = null;
  mask = null;

  constructor(canvas, onRender) {
    this.canvas = canvas;
    this.onRender = onRender;
    this.#context = canvas.getContext("2d");
    new ResizeObserver(() => this.requestRender()).observe(canvas);
  }

  get #paneCount() {
    return this.settings.view === "layers" ? 2 : 1;
  }

  get #paneWidth() {
    return Math.floor(this.canvas.width / this.#paneCount);
  }

  get #fitZoom() {
    const margin = 2 * FIT_MARGIN_PIXELS * devicePixelRatio;
    const { width, height } = this.images;
    const zoom = Math.min(
      (this.#paneWidth - margin) / width,
      (this.canvas.height - margin) / height,
    );
    return clamp(zoom, 1e-3, MAX_ZOOM);
  }

  get zoom() {
    return this.#requestedZoom || this.#fitZoom;
  }

  get isFitted() {
    return this.#requestedZoom === 0;
  }

  setImages(images) {
    this.images?.close();
    this.images = images;
    this.mask = images && new MaskCanvas(images.width, images.height);
    this.#samples.clear();
    this.zoomToFit();
  }

  zoomToFit() {
    this.#requestedZoom = 0;
    this.requestRender();
  }

  /** Set the zoom, keeping the point under `pointerEvent`, or else the center, where it is. */
  setZoom(zoom, pointerEvent) {
    const anchor = pointerEvent ? this.getImagePoint(pointerEvent) : this.#center;
    const previousZoom = this.zoom;
    this.#requestedZoom = clamp(zoom, Math.min(1, this.#fitZoom), MAX_ZOOM);
    const ratio = previousZoom / this.zoom;
    this.#center = {
      x: anchor.x + (this.#center.x - anchor.x) * ratio,
      y: anchor.y + (this.#center.y - anchor.y) * ratio,
    };
    this.requestRender();
  }

  /** Move the photo by a distance in CSS pixels. */
  panBy(deltaX, deltaY) {
    this.#center.x -= (deltaX * devicePixelRatio) / this.zoom;
    this.#center.y -= (deltaY * devicePixelRatio) / this.zoom;
    this.requestRender();
  }

  /** Return the position of a pointer event in pixels of the photo. */
  getImagePoint({ clientX, clientY }) {
    const bounds = this.canvas.getBoundingClientRect();
    const { left, top } = this.#computePlacement();
    const x = (clientX - bounds.left) * devicePixelRatio;
    const paneX = this.#paneCount === 2 && x >= this.#paneWidth ? x - this.#paneWidth : x;
    return {
      x: (paneX - left) / this.zoom,
      y: ((clientY - bounds.top) * devicePixelRatio - top) / this.zoom,
    };
  }

  requestRender() {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    requestAnimationFrame(() => {
      this.#isScheduled = false;
      this.#render();
      this.onRender();
    });
  }

  /** Keep the photo within the pane, and return its rectangle there. */
  #computePlacement() {
    const { zoom, images } = this;
    const clampCenter = (center, imageSide, paneSide) => {
      const halfSide = Math.min(imageSide, paneSide / zoom) / 2;
      return clamp(center, halfSide, imageSide - halfSide);
    };
    this.#center = {
      x: clampCenter(this.#center.x, images.width, this.#paneWidth),
      y: clampCenter(this.#center.y, images.height, this.canvas.height),
    };
    return {
      left: Math.round(this.#paneWidth / 2 - this.#center.x * zoom),
      top: Math.round(this.canvas.height / 2 - this.#center.y * zoom),
      width: Math.round(images.width * zoom),
      height: Math.round(images.height * zoom),
    };
  }

  #render() {
    const { canvas, images, mask } = this;
    const { view, strength, isSwapped, showsTint, dividerPosition } = this.settings;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    if (!images) return;

    const placement = this.#computePlacement();
    const visible = {
      left: Math.max(0, placement.left),
      top: Math.max(0, placement.top),
      width: Math.min(placement.width, this.#paneWidth),
      height: Math.min(placement.height, canvas.height),
    };
    if (visible.width < 1 || visible.height < 1) return;
    const samplesKey = JSON.stringify([placement, visible]);
    if (samplesKey !== this.#samplesKey) this.#samples.clear();
    this.#samplesKey = samplesKey;

    const paneLayers = (view === "layers" ? [false, true] : [isSwapped]).map((swap) =>
      images.getLayers(swap),
    );
    paneLayers.forEach((layers, paneIndex) => {
      const buffers = {
        original: this.#sampleImage(layers.original, 0, placement, visible),
        transmission: this.#sampleImage(layers.transmission, 0, placement, visible),
        mask: mask.isBlank
          ? null
          : this.#sampleImage(mask.canvas, mask.revision, placement, visible),
      };
      const output = new ImageData(visible.width, visible.height);
      blendLayers(output.data, buffers, layers.luts, {
        strength: view === "original" ? 0 : strength / layers.appliedStrength,
        showsRemoved: view === "removed",
        showsTint,
      });
      this.#context.putImageData(output, visible.left + paneIndex * this.#paneWidth, visible.top);
      const beforeWidth = Math.round(dividerPosition * canvas.width) - visible.left;
      if (view === "split" && beforeWidth > 0) {
        const before = new ImageData(buffers.original, visible.width);
        this.#context.putImageData(
          before,
          visible.left,
          visible.top,
          0,
          0,
          beforeWidth,
          visible.height,
        );
      }
    });
    if (view === "layers") this.#context.clearRect(this.#paneWidth - 2, 0, 4, canvas.height);
  }

  /** Return the visible RGBA pixels of a pyramid or canvas, cached for this viewport. */
  #sampleImage(source, revision, placement, visible) {
    if (this.#samples.get(source)?.revision !== revision) {
      const levels = [source].flat();
      const image = levels.findLast((level) => level.width >= placement.width) ?? levels[0];
      const context = this.#scratchContext;
      Object.assign(context.canvas, { width: visible.width, height: visible.height });
      const [x, y] = [placement.left - visible.left, placement.top - visible.top];
      context.drawImage(image, x, y, placement.width, placement.height);
      const pixels = context.getImageData(0, 0, visible.width, visible.height).data;
      this.#samples.set(source, { revision, pixels });
    }
    return this.#samples.get(source).pixels;
  }
}
