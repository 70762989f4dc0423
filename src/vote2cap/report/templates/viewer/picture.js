// The canvas state: display settings, camera animation, box picking and PNG export.
const INITIAL_ANGLES = { azimuth: -1.15, elevation: 0.95 };
const BACKGROUNDS = { light: "#eef1f4", dark: "#14171c" };

class Viewport {
  camera = new Camera();
  settings = { boxes: [], showBoxes: true, dark: false, clipHeight: Infinity };
  selectedBox = null;
  hoveredBox = null;
  isInitialPose = true;

  // `onFrame` is called after each rendered frame.
  constructor(canvas, onFrame) {
    const gl = canvas.getContext("webgl2");
    Object.assign(this, { canvas, onFrame, renderer: gl && new Renderer(gl) });
    new ResizeObserver(() => this.requestRedraw()).observe(canvas);
  }

  loadScene(surface, bounds) {
    Object.assign(this, { bounds, selectedBox: null, hoveredBox: null, animation: null, isInitialPose: true });
    this.renderer?.uploadSurface(surface);
    this.resizeCamera();
  }

  resizeCamera() {
    const { canvas, camera } = this;
    [camera.width, camera.height] = [canvas.clientWidth || 1, canvas.clientHeight || 1];
    if (this.isInitialPose) camera.pose = this.getInitialPose();
  }

  // Returns the pose that fits the scene, with its longer side along the longer side of the canvas.
  getInitialPose() {
    const [sizeX, sizeY] = this.bounds.size, isPortrait = this.camera.height > this.camera.width;
    const azimuth = INITIAL_ANGLES.azimuth + ((sizeY > sizeX) !== isPortrait ? Math.PI / 2 : 0);
    return this.camera.computeFitPose(this.bounds, { ...INITIAL_ANGLES, azimuth }, 0.96);
  }

  handleCameraMove() {
    Object.assign(this, { isInitialPose: false, animation: null, savedPose: null });
    this.requestRedraw();
  }

  // Zooms to `box` at the current camera angles. A null `box` restores the pose before the selection.
  selectBox(box) {
    const { camera } = this, pose = this.animation?.to ?? camera.pose;
    if (!this.selectedBox) this.savedPose = pose;
    this.selectedBox = box;
    const paddedBox = box && { center: box.center, size: box.size.map((side) => Math.max(side, 1)) };
    this.animateCamera(box ? camera.computeFitPose(paddedBox, pose, 0.5) : this.savedPose ?? pose);
  }

  animateCamera(to) {
    const duration = matchMedia("(prefers-reduced-motion)").matches ? 0 : 300;
    this.animation = { from: this.camera.pose, to, end: performance.now() + duration, duration };
    this.isInitialPose = false;
    this.requestRedraw();
  }

  // Returns the box under `pixel` whose projected centre is nearest. Ground truth has a penalty of 20 pixels.
  pickBox(pixel) {
    const { camera } = this, computeCost = (box) => {
      const [x, y] = camera.projectPoint(box.center) ?? [1e6, 1e6];
      return Math.hypot(x - pixel[0], y - pixel[1]) + (box.score === null ? 20 : 0);
    };
    const candidates = this.settings.boxes.filter((box) => camera.intersectsBox(pixel, box));
    return candidates.sort((a, b) => computeCost(a) - computeCost(b))[0] ?? null;
  }

  // Returns the screen position of the label of `box`: above its centre, at its topmost projected corner.
  getLabelAnchor(box) {
    const corners = computeCorners(box).map((corner) => this.camera.projectPoint(corner)), center = this.camera.projectPoint(box.center);
    return corners.includes(null) ? center : [center[0], Math.min(...corners.map(([, y]) => y))];
  }

  requestRedraw() {
    this.canvas.ariaBusy = true;
    this.frameId ||= requestAnimationFrame(() => {
      this.frameId = 0;
      this.resizeCamera();
      if (this.animation) {
        const { from, to, end, duration } = this.animation, remaining = Math.max((end - performance.now()) / (duration || 1), 0);
        this.camera.pose = interpolatePose(from, to, 1 - remaining * remaining);
        if (remaining) this.requestRedraw();
        else this.animation = null;
      }
      this.drawFrame(devicePixelRatio, BACKGROUNDS[this.settings.dark ? "dark" : "light"]);
      this.onFrame();
      this.canvas.ariaBusy = Boolean(this.frameId);
    });
  }

  drawFrame(scale, background) {
    const { canvas, camera, settings, selectedBox, hoveredBox } = this;
    const [width, height] = [camera.width, camera.height].map((side) => Math.round(side * scale));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const styleBox = (box, lineWidth) => ({ ...box, lineWidth, colour: box.colour ?? (settings.dark ? "#ffffff" : "#1c2128") });
    const boxes = settings.showBoxes ? settings.boxes.map((box) => styleBox(box, box.score === null || selectedBox ? 1 : 2)) : [];
    const highlights = [[selectedBox, 4], [selectedBox?.match, 2.5], [hoveredBox, 3]].filter(([box]) => box);
    const overlayBoxes = settings.showBoxes ? highlights.map(([box, lineWidth]) => styleBox(box, lineWidth)) : [];
    this.renderer?.drawScene(camera, { background, clipHeight: settings.clipHeight, boxes, selectedBox, overlayBoxes });
  }

  // Returns a PNG data URL: the view at 2,400 pixels on a white or dark background, above the selected box's caption.
  exportPng() {
    const { camera, selectedBox, settings } = this, scale = 2400 / Math.max(camera.width, camera.height);
    const [background, textColour] = settings.dark ? [BACKGROUNDS.dark, "#ffffff"] : ["#ffffff", "#000000"];
    this.drawFrame(scale, background);
    const output = document.createElement("canvas"), context = output.getContext("2d"), { width, height } = this.canvas;
    Object.assign(output, { width, height: height + (selectedBox ? 120 : 0) });
    context.fillStyle = background;
    context.fillRect(0, 0, output.width, output.height);
    context.drawImage(this.canvas, 0, 0);
    Object.assign(context, { fillStyle: textColour, font: "44px system-ui, sans-serif", textAlign: "center" });
    if (selectedBox) context.fillText(selectedBox.caption || selectedBox.label, width / 2, height + 75, width - 80);
    this.requestRedraw();
    return output.toDataURL("image/png");
  }
}
