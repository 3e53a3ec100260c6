// The banner that shows why a request failed.
import {createElement, updateAddition} from "./dom.js";

function createCloseButton(onclick) {
  return createElement("button", {className: "hpo-close", ariaLabel: "Close", onclick}, "×");
}

const messageElement = createElement("span");
const banner = createElement("div", {id: "hpo-error", role: "alert", hidden: true}, messageElement);
banner.append(createCloseButton(() => (banner.hidden = true)));
document.body.append(banner);

const errorMessages = new Map(); // by request, until the same request succeeds

// A request that is polled reports an error once, so that a closed banner stays closed.
export function showError(request, message, {isPolled}) {
  const isRepeated = isPolled && [...errorMessages.values()].includes(message);
  errorMessages.set(request, message);
  if (isRepeated) return;
  messageElement.textContent = message;
  banner.hidden = false;
}

export function clearError(request) {
  if (errorMessages.get(request) === messageElement.textContent) banner.hidden = true;
  errorMessages.delete(request);
}

// optuna-dashboard's own error messages disappear only after a timeout.
export function addCloseButtons() {
  for (const message of document.querySelectorAll(".notistack-MuiContent-error")) {
    const closeButton = createCloseButton(() => (message.style.display = "none"));
    updateAddition(message, "hpo-close-container", [closeButton]);
  }
}
