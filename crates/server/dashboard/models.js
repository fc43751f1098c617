// The server's models, and the choice of whose figures are shown.

import { element, find } from "./dom.js";

let listed;

/** Empty for all models. */
export const chosenModel = () => find("#models").value;

export function drawModels(models) {
  const [menu, chosen] = [find("#models"), chosenModel()];
  // One that has been unloaded keeps its figures for as long as it is chosen.
  const names = [...new Set([...models.map((model) => model.name), chosen].filter(Boolean))];
  // Drawing the same again would close an open menu.
  if (JSON.stringify(names) !== listed) {
    listed = JSON.stringify(names);
    menu.replaceChildren(new Option("All models", ""), ...names.map((name) => new Option(name, name)));
    menu.value = chosen;
    menu.hidden = names.length < 2;
  }
  const shown = models.filter((model) => !chosen || model.name === chosen);
  const devices = Map.groupBy(shown, (model) => model.device);
  const phrases = [...devices].map(([device, group]) => [
    element("b", "", group.map((model) => model.name).join(", ")),
    ` on ${device}`,
  ]);
  find("#server").replaceChildren(...phrases.flatMap((phrase, index) => (index > 0 ? ["; ", ...phrase] : phrase)));
}
