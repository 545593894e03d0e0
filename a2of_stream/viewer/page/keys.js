// The keys act on the page wherever a click has left the focus. Space presses only a control that was tabbed to.

export function listenForKeys({ freeze, play, step }) {
  let tabbed = false;
  addEventListener("pointerdown", () => (tabbed = false));
  addEventListener("keydown", (event) => {
    tabbed ||= event.key === "Tab";
    const onControl = event.target.matches("button, select");
    if (event.ctrlKey || event.metaKey || event.altKey || (event.key === " " && onControl && tabbed)) return;
    const actions = { f: freeze, " ": play, arrowleft: () => step(-1), arrowright: () => step(1) };
    const action = actions[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    if (onControl && !tabbed) event.target.blur(); // some browsers press a button when Space is let go
    if (!event.repeat || event.key.startsWith("Arrow")) action();
  });
}
