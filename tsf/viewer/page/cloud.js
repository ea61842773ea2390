// A point cloud on a canvas. Its z axis points up.

import { clamp, h } from "./dom.js";

const TURN_A_PIXEL = 0.008;
const TURN_A_KEY = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function still(cell, size) {
  const canvas = h("canvas.cloud", { width: size, height: size });
  painter(canvas, cell)(startingPose());
  return canvas;
}

export function turnable(cell) {
  const label = "Point cloud. Drag or use the arrow keys to turn it.";
  const canvas = h("canvas.cloud.turnable", { tabindex: 0, role: "img", "aria-label": label });
  const paint = painter(canvas, cell);
  const pose = startingPose();
  const turn = (across, down) => {
    pose.yaw += across * TURN_A_PIXEL;
    pose.pitch = clamp(pose.pitch + down * TURN_A_PIXEL, -Math.PI / 2, Math.PI / 2);
    paint(pose);
  };
  canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
  canvas.onpointermove = (event) => event.buttons && turn(event.movementX, event.movementY);
  canvas.onkeydown = (event) => {
    if (!(event.key in TURN_A_KEY)) return;
    event.preventDefault();
    turn(...TURN_A_KEY[event.key].map((way) => 20 * way));
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    pose.zoom = clamp(pose.zoom * Math.exp(-event.deltaY / 500), 0.2, 50);
    paint(pose);
  };
  new ResizeObserver(() => {
    if (!canvas.clientWidth || !canvas.clientHeight) return;
    Object.assign(canvas, { width: canvas.clientWidth, height: canvas.clientHeight });
    paint(pose);
  }).observe(canvas);
  return canvas;
}

const startingPose = () => ({ yaw: 0.6, pitch: 0.5, zoom: 1 });

const decoded = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

function painter(canvas, cell) {
  const points = new Float32Array(decoded(cell.points).buffer);
  const colours = cell.colours ? decoded(cell.colours) : byHeight(points);
  return ({ yaw, pitch, zoom }) => {
    const { width, height } = canvas;
    const image = new ImageData(width, height);
    const nearest = new Float32Array(width * height).fill(Infinity);
    const scale = 0.46 * zoom * Math.min(width, height);
    const dot = clamp(Math.round(scale / Math.sqrt(points.length) / 1.2), 2, 5);
    const [cosYaw, sinYaw, cosPitch, sinPitch] = [yaw, pitch].flatMap((a) => [Math.cos(a), Math.sin(a)]);
    for (let i = 0; i < points.length; i += 3) {
      const away = points[i] * sinYaw + points[i + 1] * cosYaw;
      const depth = away * cosPitch - points[i + 2] * sinPitch;
      const left = Math.round(width / 2 + scale * (points[i] * cosYaw - points[i + 1] * sinYaw));
      const top = Math.round(height / 2 - scale * (away * sinPitch + points[i + 2] * cosPitch));
      if (left < 0 || top < 0 || left + dot > width || top + dot > height) continue;
      const light = clamp(0.85 - 0.25 * depth, 0.5, 1);
      for (let step = 0; step < dot * dot; step++) {
        const pixel = (top + Math.floor(step / dot)) * width + left + (step % dot);
        if (depth >= nearest[pixel]) continue;
        nearest[pixel] = depth;
        for (let c = 0; c < 3; c++) image.data[4 * pixel + c] = colours[i + c] * light;
        image.data[4 * pixel + 3] = 255;
      }
    }
    canvas.getContext("2d").putImageData(image, 0, 0);
  };
}

/** From blue at the bottom, through green, to yellow at the top. */
function byHeight(points) {
  const heights = points.filter((_, i) => i % 3 === 2);
  const sorted = heights.toSorted();
  const [low, high] = [0.01, 0.99].map((share) => sorted[Math.floor(share * sorted.length)]);
  const colours = new Uint8ClampedArray(points.length);
  heights.forEach((height, i) => {
    const t = clamp((height - low) / (high - low || 1), 0, 1);
    colours.set([70 + 185 * t ** 3, 110 + 130 * Math.sqrt(t), 255 - 190 * t], 3 * i);
  });
  return colours;
}
