// An orbit camera. Screen coordinates are CSS pixels from the top left corner of the canvas.
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const addScaled = (a, b, scale) => a.map((value, axis) => value + b[axis] * scale);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const computeCorners = ({ center, size }) =>
  [0, 1, 2, 3, 4, 5, 6, 7].map((bits) => center.map((c, axis) => c + (((bits >> axis) & 1) - 0.5) * size[axis]));

class Camera {
  pose = { target: [0, 0, 0], distance: 1, azimuth: 0, elevation: 0 };
  width = 1;
  height = 1;

  get focalLength() {
    return 1.3 * Math.min(this.width, this.height);
  }

  get near() {
    return this.pose.distance / 50;
  }

  getBasis({ azimuth, elevation } = this.pose) {
    const [x, y, cos, sin] = [Math.cos(azimuth), Math.sin(azimuth), Math.cos(elevation), Math.sin(elevation)];
    return { right: [-y, x, 0], up: [-x * sin, -y * sin, cos], back: [x * cos, y * cos, sin] };
  }

  getPosition() {
    return addScaled(this.pose.target, this.getBasis().back, this.pose.distance);
  }

  // Returns the column-major matrix from world space to clip space. The far plane is at infinity.
  getViewProjection() {
    const { right, up, back } = this.getBasis(), eye = this.getPosition();
    const buildRow = (axis, scale) => [...axis, -dot(axis, eye)].map((value) => value * scale);
    const depth = buildRow(back, -1);
    const rows = [
      buildRow(right, (2 * this.focalLength) / this.width), buildRow(up, (2 * this.focalLength) / this.height),
      [...depth.slice(0, 3), depth[3] - 2 * this.near], depth,
    ];
    return [0, 1, 2, 3].flatMap((column) => rows.map((row) => row[column]));
  }

  // Returns the screen coordinates of `point`, or null if it is behind the camera.
  projectPoint(point) {
    const { right, up, back } = this.getBasis(), offset = addScaled(point, this.getPosition(), -1);
    const scale = -this.focalLength / dot(offset, back);
    return scale > 0 ? [this.width / 2 + dot(offset, right) * scale, this.height / 2 - dot(offset, up) * scale] : null;
  }

  // Returns whether the ray through pixel [x, y] intersects the box (slab method).
  intersectsBox([x, y], { center, size }) {
    const { right, up, back } = this.getBasis(), eye = this.getPosition();
    const ray = addScaled(addScaled(right.map((v) => v * (x - this.width / 2)), up, this.height / 2 - y), back, -this.focalLength);
    const slabs = ray.map((direction, axis) =>
      [-0.5, 0.5].map((side) => (center[axis] + side * Math.max(size[axis], 0.1) - eye[axis]) / direction));
    return Math.max(0, ...slabs.map((s) => Math.min(...s))) <= Math.min(...slabs.map((s) => Math.max(...s)));
  }

  // Returns the pose with this azimuth and elevation in which `box` fills `fraction` of the viewport.
  computeFitPose(box, { azimuth, elevation }, fraction) {
    const { right, up, back } = this.getBasis({ azimuth, elevation }), scale = (2 * this.focalLength) / fraction;
    const distances = computeCorners(box).map((corner) => {
      const offset = addScaled(corner, box.center, -1);
      const lateral = Math.max(Math.abs(dot(offset, right)) / this.width, Math.abs(dot(offset, up)) / this.height);
      return dot(offset, back) + lateral * scale;
    });
    return { target: box.center, distance: Math.max(...distances, 0.5), azimuth, elevation };
  }

  rotate(dx, dy) {
    const { azimuth, elevation } = this.pose;
    this.pose = { ...this.pose, azimuth: azimuth - dx / 150, elevation: clamp(elevation + dy / 150, -1.55, 1.55) };
  }

  pan(dx, dy) {
    const { right, up } = this.getBasis(), metresPerPixel = this.pose.distance / this.focalLength;
    const target = addScaled(addScaled(this.pose.target, right, -dx * metresPerPixel), up, dy * metresPerPixel);
    this.pose = { ...this.pose, target };
  }

  zoom(factor) {
    this.pose = { ...this.pose, distance: clamp(this.pose.distance / factor, 0.2, 5000) };
  }
}

function interpolatePose(from, to, fraction) {
  const lerp = (a, b) => a + (b - a) * fraction, rotation = to.azimuth - from.azimuth;
  return {
    target: from.target.map((value, axis) => lerp(value, to.target[axis])),
    distance: lerp(from.distance, to.distance),
    azimuth: from.azimuth + Math.atan2(Math.sin(rotation), Math.cos(rotation)) * fraction,
    elevation: lerp(from.elevation, to.elevation),
  };
}
