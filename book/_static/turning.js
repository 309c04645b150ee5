// Draws a mesh in [-1, 1]^3 on a canvas, far triangles first. A drag or an arrow key turns it.
function turnable(canvas, { vertices, triangles }) {
  const pen = canvas.getContext("2d"), scale = canvas.height / 2
  let spin = 0.5, tilt = 1

  function draw() {
    const [sin, cos] = [Math.sin, Math.cos]
    const turned = vertices.map(([x, y, z]) => {
      const across = x * cos(spin) - y * sin(spin), away = x * sin(spin) + y * cos(spin)
      return [across, away * cos(tilt) + z * sin(tilt), z * cos(tilt) - away * sin(tilt)]
    })
    const nearness = ([a, b, c]) => a[2] + b[2] + c[2]
    const faces = triangles.map((corners) => corners.map((corner) => turned[corner]))
    pen.clearRect(0, 0, canvas.width, canvas.height)
    pen.lineJoin = "round"
    for (const face of faces.sort((a, b) => nearness(a) - nearness(b))) {
      const [u, v] = face.slice(1).map((corner) => corner.map((own, axis) => own - face[0][axis]))
      const normal = [u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]]
      const light = Math.abs(0.48 * normal[1] - 0.36 * normal[0] + 0.8 * normal[2]) / Math.hypot(...normal)
      pen.fillStyle = pen.strokeStyle = `hsl(202 70% ${25 + 48 * light}%)`
      pen.beginPath()
      for (const [x, y] of face) pen.lineTo(canvas.width / 2 + scale * x, scale * (1 - y))
      pen.closePath()
      pen.fill()
      pen.stroke()
    }
  }

  let frame, last
  function turn(right, down) {
    spin += right
    tilt -= down
    cancelAnimationFrame(frame)
    frame = requestAnimationFrame(draw)
  }
  canvas.addEventListener("pointerdown", (event) => {
    if (!event.isPrimary) return
    canvas.setPointerCapture(event.pointerId)
    last = event
  })
  canvas.addEventListener("pointermove", (event) => {
    if (!event.isPrimary || !canvas.hasPointerCapture(event.pointerId)) return
    turn((event.clientX - last.clientX) / 100, (event.clientY - last.clientY) / 100)
    last = event
  })
  const arrows = { ArrowLeft: [-0.2, 0], ArrowRight: [0.2, 0], ArrowUp: [0, -0.2], ArrowDown: [0, 0.2] }
  canvas.addEventListener("keydown", (event) => {
    if (!(event.key in arrows)) return
    event.preventDefault()
    event.stopPropagation() // the theme would turn the page
    turn(...arrows[event.key])
  })
  draw()
}
