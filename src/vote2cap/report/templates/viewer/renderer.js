// WebGL 2 rendering of a scan's surface and boxes. World coordinates are in metres, with z up.
const SURFACE_SHADERS = [`
  uniform mat4 projection;
  uniform vec3 low, span;
  uniform float pixelsPerRadian;
  layout(location = 0) in vec3 normalizedPosition;
  layout(location = 1) in vec4 colourAndWidth;  // RGB and splat width
  out vec3 position, colour;
  out float width;
  void main() {
    width = colourAndWidth.a * 0.51;
    position = low + normalizedPosition * span;
    colour = colourAndWidth.rgb;
    gl_Position = projection * vec4(position, 1);
    gl_PointSize = max(width * pixelsPerRadian / gl_Position.w, 1.5);
  }`, `
  uniform vec3 clipCenter, clipHalfExtent, background;
  uniform float clipHeight, fade, near;
  in vec3 position, colour;
  in float width;  // 0 for a mesh
  out vec4 fragColour;
  void main() {
    if (position.z > clipHeight || any(greaterThan(abs(position - clipCenter), clipHalfExtent))) discard;
    // Splat depth is a paraboloid, so overlapping splats form Voronoi cells instead of occluding detail.
    float radius = width > 0.0 ? length(gl_PointCoord - 0.5) : 0.0;
    if (radius > 0.5) discard;
    gl_FragDepth = 1.0 - near / (1.0 / gl_FragCoord.w + 4.0 * width * radius * radius);
    fragColour = vec4(mix(colour, background, fade), 1);
  }`];

// WebGL lines are one pixel wide, so each edge is a camera-facing quad.
const BOX_SHADERS = [`
  uniform mat4 projection;
  uniform vec3 center, size, eye;
  uniform float angularWidth;
  void main() {
    int edge = gl_VertexID / 6, axis = edge / 4;
    int corner = int[](0, 1, 2, 2, 1, 3)[gl_VertexID % 6];
    vec3 unitCorner = vec3(0), tangent = vec3(0);
    unitCorner[axis] = float(corner / 2);
    unitCorner[(axis + 1) % 3] = float(edge % 2);
    unitCorner[(axis + 2) % 3] = float(edge / 2 % 2);
    tangent[axis] = 1.0;
    vec3 position = center + (unitCorner - 0.5) * size, toEye = eye - position;
    vec3 offset = normalize(cross(tangent, toEye)) * (float(corner % 2) - 0.5);
    position += offset * length(toEye) * angularWidth + normalize(toEye) * 0.1;
    gl_Position = projection * vec4(position, 1);
  }`, `
  uniform vec3 colour;
  out vec4 fragColour;
  void main() { fragColour = vec4(colour, 1); }`];

const decodeBase64 = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
const parseHexColour = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16) / 255);

class Renderer {
  constructor(gl) {
    this.gl = gl;
    [this.surfaceProgram, this.boxProgram] = [SURFACE_SHADERS, BOX_SHADERS].map((sources) => this.compileProgram(sources));
    this.buffers = [gl.createBuffer(), gl.createBuffer(), gl.createBuffer()];
    [this.surfaceVertexArray, this.emptyVertexArray] = [gl.createVertexArray(), gl.createVertexArray()];
    gl.enable(gl.DEPTH_TEST);
  }

  compileProgram(sources) {
    const { gl } = this, program = gl.createProgram();
    [gl.VERTEX_SHADER, gl.FRAGMENT_SHADER].forEach((type, index) => {
      const shader = gl.createShader(type);
      gl.shaderSource(shader, `#version 300 es\nprecision highp float;${sources[index]}`);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    });
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) throw Error(gl.getProgramInfoLog(program));
    return program;
  }

  useProgram(program, uniforms) {
    const { gl } = this;
    gl.useProgram(program);
    for (const [name, value] of Object.entries(uniforms)) {
      const location = gl.getUniformLocation(program, name);
      if (value.length === 16) gl.uniformMatrix4fv(location, false, value);
      else if (value.length === 3) gl.uniform3fv(location, value);
      else gl.uniform1f(location, value);
    }
  }

  uploadSurface(surface) {
    const { gl } = this, [positionBuffer, colourBuffer, indexBuffer] = this.buffers;
    gl.bindVertexArray(this.surfaceVertexArray);
    const attributes = [[positionBuffer, surface.xyz, 3, gl.UNSIGNED_SHORT], [colourBuffer, surface.paint, 4, gl.UNSIGNED_BYTE]];
    attributes.forEach(([buffer, base64, componentCount, type], location) => {
      gl.bindBuffer(gl.ARRAY_BUFFER, buffer);
      gl.bufferData(gl.ARRAY_BUFFER, decodeBase64(base64), gl.STATIC_DRAW);
      gl.vertexAttribPointer(location, componentCount, type, true, 0, 0);
      gl.enableVertexAttribArray(location);
    });
    const indexBytes = decodeBase64(surface.triangles);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, indexBuffer);
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, indexBytes, gl.STATIC_DRAW);
    Object.assign(this, { surface, indexCount: indexBytes.length / 4 });
  }

  // Boxes are {center, size, colour, lineWidth}. `overlayBoxes` and the surface inside `selectedBox` are never occluded by the scene.
  drawScene(camera, { background, clipHeight, boxes, selectedBox, overlayBoxes }) {
    const { gl } = this, projection = camera.getViewProjection();
    gl.viewport(0, 0, gl.drawingBufferWidth, gl.drawingBufferHeight);
    gl.clearColor(...parseHexColour(background), 1);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    this.useProgram(this.surfaceProgram, {
      projection, low: this.surface.low, span: this.surface.span, background: parseHexColour(background),
      pixelsPerRadian: (camera.focalLength * gl.drawingBufferHeight) / camera.height, near: camera.near,
    });
    this.useProgram(this.boxProgram, { projection, eye: camera.getPosition() });

    this.drawSurface({ clipHeight, fade: selectedBox ? 0.45 : 0, clipCenter: [0, 0, 0], clipHalfExtent: [1e9, 1e9, 1e9] });
    this.drawBoxes(boxes, camera);
    gl.clear(gl.DEPTH_BUFFER_BIT);
    if (selectedBox) {
      const clipHalfExtent = selectedBox.size.map((side) => side / 2 + 0.02);
      this.drawSurface({ clipHeight: 1e9, fade: 0, clipCenter: selectedBox.center, clipHalfExtent });
    }
    this.drawBoxes(overlayBoxes, camera);
  }

  drawSurface(uniforms) {
    const { gl } = this;
    this.useProgram(this.surfaceProgram, uniforms);
    gl.bindVertexArray(this.surfaceVertexArray);
    if (this.indexCount) gl.drawElements(gl.TRIANGLES, this.indexCount, gl.UNSIGNED_INT, 0);
    else gl.drawArrays(gl.POINTS, 0, this.surface.count);
  }

  drawBoxes(boxes, camera) {
    this.gl.bindVertexArray(this.emptyVertexArray);
    for (const { center, size, colour, lineWidth } of boxes) {
      this.useProgram(this.boxProgram, { center, size, colour: parseHexColour(colour), angularWidth: lineWidth / camera.focalLength });
      this.gl.drawArrays(this.gl.TRIANGLES, 0, 12 * 6);
    }
  }
}
