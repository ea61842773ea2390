// A class has one colour everywhere, which depends only on its number.

const FIRST = [
  "#ff5d5d", "#3fa9ff", "#ffc933", "#3ddc84", "#c08bff", "#ff9440",
  "#2fe0dc", "#ff7ac8", "#b4e33d", "#8f9dff", "#d9a679", "#7fd6b2",
];
const GOLDEN_ANGLE = 137.508;
const LIGHTNESS = [0.68, 0.86, 0.77];

export function colourOf(number) {
  return FIRST[number] ?? `oklch(${LIGHTNESS[number % 3]} 0.17 ${(number * GOLDEN_ANGLE) % 360})`;
}
