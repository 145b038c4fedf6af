// Settings for a y axis that shows the given values, where plotly.js's own choice reads badly.

/** It would put a constant learning rate of 0.003 between -1 and 1, where that passes for 0. */
export function linearAxis(values) {
  const [first] = values;
  const isConstant = first > 0 && values.every((value) => value === first);
  return { type: "linear", ...(isConstant && { range: [0, 2 * first] }) };
}

/** It would label every digit of a short log axis, and the labels then lie on each other. */
export const logAxis = (values) => ({ type: "log", dtick: logStep(values) });

function logStep(values) {
  const logs = values.filter((value) => value > 0).map(Math.log10);
  const [low, high] = [Math.min(...logs), Math.max(...logs)];
  const decades = high - low;
  // plotly.js gives a single value a decade on each side.
  if (decades === 0 || decades > 2.5) return Math.max(Math.ceil(decades / 6), 1);
  // "D2" is 1, 2 and 5 in each decade. "L" spaces the values evenly.
  return decades > 0.8 ? "D2" : `L${roundStep((10 ** high - 10 ** low) / 5)}`;
}

function roundStep(rough) {
  const unit = 10 ** Math.floor(Math.log10(rough));
  return unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough * 0.999);
}
