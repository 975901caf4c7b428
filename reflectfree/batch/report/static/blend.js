// Subtraction of a fraction of the reflection, in linear light, on 8-bit RGBA pixels.

const LINEAR_MAX = 65535;
const TINT_COLOR = [255, 70, 70];
const TINT_OPACITY = 0.3;

function srgbToLinear(value) {
  return value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4;
}

/** Return the tables from 8-bit values to integer linear values and back. Default: sRGB. */
function createLuts(linearizationLut) {
  const linearValues =
    linearizationLut ?? Array.from({ length: 256 }, (_, value) => srgbToLinear(value / 255));
  const toLinear = Int32Array.from(linearValues, (value) => Math.round(value * LINEAR_MAX));
  const fromLinear = new Uint8Array(LINEAR_MAX + 1);
  for (let value = 1; value < 256; value += 1) {
    fromLinear.fill(value, Math.ceil((toLinear[value - 1] + toLinear[value] + 1) / 2));
  }
  return { toLinear, fromLinear };
}

/**
 * Write `original - strength * mask * (original - transmission)` to `output`.
 *
 * The buffers are RGBA arrays of equal size; `mask` may be null. With `showsRemoved`, the
 * subtracted term is written instead. With `showsTint`, protected areas are tinted.
 */
function blendLayers(
  output,
  { original, transmission, mask },
  luts,
  { strength, showsRemoved, showsTint },
) {
  const { toLinear, fromLinear } = luts;
  for (let offset = 0; offset < output.length; offset += 4) {
    const maskValue = mask ? mask[offset] / 255 : 1;
    const weight = Math.min(1, strength * maskValue);
    const tintOpacity = showsTint ? TINT_OPACITY * (1 - maskValue) : 0;
    for (let channel = 0; channel < 3; channel += 1) {
      const index = offset + channel;
      const linearValue = toLinear[original[index]];
      const removed = (weight * (linearValue - toLinear[transmission[index]])) | 0;
      const value = fromLinear[showsRemoved ? Math.max(0, removed) : linearValue - removed];
      output[index] =
        tintOpacity === 0 ? value : value + tintOpacity * (TINT_COLOR[channel] - value);
    }
    output[offset + 3] = 255;
  }
}
