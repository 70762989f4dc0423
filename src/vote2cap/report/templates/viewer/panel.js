// The controls and the object list. User text enters the DOM only through textContent, so it is never parsed as HTML.
const $ = (id) => document.getElementById(id);
const createElement = (tag, textContent = "") => Object.assign(document.createElement(tag), { textContent });
const createTitle = (box) => createElement("b", `${box.label} · ${box.score === null ? "ground truth" : box.score.toFixed(2)}`);
const createSummary = (box) => [createTitle(box), createElement("span", box.caption)];
const { surfaces, views } = JSON.parse($("views").textContent);
const viewport = new Viewport($("picture"), positionLabel);
let view;

function openView() {
  view = views[$("view").value];
  const surface = surfaces[view.surface], [minZ, maxZ] = [surface.low[2], surface.low[2] + surface.span[2]];
  Object.assign($("height"), { min: Math.floor(minZ * 20) / 20, max: Math.ceil(maxZ * 20) / 20 });
  $("height").value = surface.cut ?? $("height").max;
  $("height-choice").hidden = !surface.count;
  $("truth-choice").hidden = view.boxes.every((box) => box.score !== null);
  for (const box of view.boxes) box.match = view.boxes[box.paired];
  $("objects").replaceChildren(...view.boxes.map(createListItem));
  $("objects").scrollTop = 0;
  viewport.loadScene(surface, view.room);
  applyControls();
}

function createListItem(box) {
  const item = createElement("li");
  box.button = createElement("button");
  box.button.append(...createSummary(box));
  box.button.style.borderLeftColor = box.colour ?? "currentColor";
  box.button.ariaPressed = false;
  box.button.onclick = () => selectBox(viewport.selectedBox === box ? null : box);
  box.button.onpointerenter = () => highlightBox(box);
  box.button.onpointerleave = () => highlightBox(null);
  item.append(box.button);
  return item;
}

function applyControls() {
  const minScore = $("score").valueAsNumber, clipHeight = $("height").valueAsNumber, dark = $("dark").checked;
  const matchesQuery = createSearchFilter($("search").value, view.boxes);
  const boxes = view.boxes.filter((box) => (box.score === null ? $("truth").checked : box.score >= minScore) && matchesQuery(box));
  for (const box of view.boxes) box.button.parentNode.hidden = !boxes.includes(box);
  $("least").value = minScore.toFixed(2);
  $("cut").value = `${(clipHeight - $("height").min).toFixed(2)} m`;
  $("count").textContent = `${boxes.length} of ${view.boxes.length} boxes`;
  $("viewer").classList.toggle("dark", dark);
  viewport.settings = { boxes, clipHeight, dark, showBoxes: $("boxes").checked };
  if (viewport.selectedBox && !boxes.includes(viewport.selectedBox)) selectBox(null);
  viewport.requestRedraw();
}

function selectBox(box) {
  for (const other of view.boxes) other.button.ariaPressed = other === box;
  viewport.selectBox(box);
  if (!box) return;
  const [target, prediction] = box.score === null ? [box, box.match] : [box.match, box];
  $("label").replaceChildren(...(prediction ? createSummary(prediction) : []));
  if (target) $("label").append(createTitle(target), ...target.references.slice(0, 5).map((text) => createElement("small", text)));
  const list = $("objects"), top = box.button.offsetTop;  // scrollIntoView would also scroll the page
  list.scrollTop = clamp(list.scrollTop, top + box.button.offsetHeight - list.clientHeight, top);
}

function highlightBox(box) {
  if (viewport.hoveredBox === box) return;
  viewport.hoveredBox = box;
  viewport.requestRedraw();
}

// Centres `popup` above `pixel`, clamped to the canvas. A null `pixel` hides it.
function positionPopup(popup, pixel) {
  popup.hidden = !pixel;
  if (!pixel) return;
  const { width, height } = viewport.camera, { offsetWidth, offsetHeight } = popup;
  const x = clamp(pixel[0] - offsetWidth / 2, 4, width - offsetWidth - 4);
  const y = clamp(pixel[1] - offsetHeight - 10, 4, height - offsetHeight - 4);
  popup.style.translate = `${x}px ${y}px`;
}

function positionLabel() {
  positionPopup($("label"), viewport.selectedBox && viewport.getLabelAnchor(viewport.selectedBox));
}

function updateHover(pixel) {
  const box = pixel && viewport.pickBox(pixel);
  highlightBox(box);
  $("picture").style.cursor = box ? "pointer" : "";
  if (box) $("tip").replaceChildren(...createSummary(box));
  positionPopup($("tip"), box && box !== viewport.selectedBox ? pixel : null);
}

function resetView() {
  selectBox(null);
  viewport.animateCamera(viewport.getInitialPose());
}

views.forEach(({ name }, index) => $("view").append(new Option(name, index)));
$("view").hidden = views.length < 2;
$("view").onchange = openView;
for (const id of ["search", "score", "height", "truth", "boxes", "dark"]) $(id).oninput = applyControls;
$("controls").onsubmit = (event) => event.preventDefault();
$("reset").onclick = resetView;
$("save").onclick = () => Object.assign(createElement("a"), { download: `${view.name}.png`, href: viewport.exportPng() }).click();
$("viewer").onkeydown = (event) => {
  if (event.key === "Escape") selectBox(null);
};
attachCameraControls($("picture"), viewport.camera, {
  onMove: () => viewport.handleCameraMove(),
  onHover: updateHover,
  onTap: (pixel) => {
    const box = viewport.pickBox(pixel);
    selectBox(box === viewport.selectedBox ? null : box);
    updateHover(null);
  },
  onReset: resetView,
});

// A button outside the viewer selects a box through its data-view and data-box attributes.
for (const button of document.querySelectorAll("button[data-view]")) {
  button.onclick = () => {
    [$("view").value, $("search").value, $("score").value, $("truth").checked] = [button.dataset.view, "", 0, true];
    openView();
    const box = view.boxes[button.dataset.box];
    selectBox(box);
    $("viewer").scrollIntoView({ block: "center" });
    box.button.focus({ preventScroll: true });
  };
}

if (!viewport.renderer) $("hint").textContent = "This browser does not support WebGL 2, so only the object list is available.";
openView();
$("viewer").dataset.ready = "";
