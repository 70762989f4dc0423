// Mouse, touch and keyboard camera controls. In an embedded viewer, the wheel scrolls the page until the canvas has focus.
function attachCameraControls(canvas, camera, { onMove, onHover, onTap, onReset }) {
  const pointers = new Map(), getPosition = (event) => [event.offsetX, event.offsetY];
  const shouldCaptureWheel = () => canvas.closest(".whole-window") || document.activeElement === canvas;
  const computeDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
  let dragDistance = 0;

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    dragDistance = pointers.size || event.button ? Infinity : 0;
    pointers.set(event.pointerId, getPosition(event));
  };
  canvas.onpointermove = (event) => {
    const previous = pointers.get(event.pointerId), current = getPosition(event);
    if (!previous) return onHover(current);
    const [dx, dy] = [current[0] - previous[0], current[1] - previous[1]];
    const otherPointer = [...pointers.values()].find((position) => position !== previous);
    pointers.set(event.pointerId, current);
    dragDistance += computeDistance(current, previous);
    if (dragDistance < 6) return;
    if (otherPointer) {
      camera.zoom((computeDistance(current, otherPointer) + 1) / (computeDistance(previous, otherPointer) + 1));
      camera.pan(dx / 2, dy / 2);
    } else if (event.shiftKey || event.buttons > 1) camera.pan(dx, dy);
    else camera.rotate(dx, dy);
    onHover(null);
    onMove();
  };
  canvas.onpointerup = (event) => pointers.delete(event.pointerId) && dragDistance < 6 && onTap(getPosition(event));
  canvas.onpointercancel = (event) => pointers.delete(event.pointerId);
  canvas.onpointerleave = () => onHover(null);
  canvas.oncontextmenu = (event) => event.preventDefault();

  canvas.addEventListener("wheel", (event) => {
    if (!(event.ctrlKey || shouldCaptureWheel())) return;
    event.preventDefault();
    camera.zoom(Math.exp(-clamp(event.deltaY * (event.deltaMode ? 30 : 1), -120, 120) / 500));
    onMove();
  }, { passive: false });

  canvas.onkeydown = (event) => {
    const delta = { ArrowLeft: [-20, 0], ArrowRight: [20, 0], ArrowUp: [0, -20], ArrowDown: [0, 20] }[event.key];
    const zoomFactor = { "+": 1.2, "=": 1.2, "-": 1 / 1.2 }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey || !(delta || zoomFactor || event.key === "Home")) return;
    event.preventDefault();
    if (event.key === "Home") return onReset();
    if (zoomFactor) camera.zoom(zoomFactor);
    else if (event.shiftKey) camera.pan(...delta);
    else camera.rotate(...delta);
    onMove();
  };
}
