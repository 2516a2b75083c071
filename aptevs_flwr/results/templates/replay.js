const byId = (id) => document.getElementById(id);
const { sites, radius, names, frames } = JSON.parse(byId("frames").textContent);
const [canvas, slider, play] = ["road", "time", "play"].map(byId);
// In the order of replay.py's states: label, colour, size.
const states = [
  ["not scheduled", "#9aa5ae", 2], ["training", "#0072b2", 4], ["uploading", "#e69f00", 4],
  ["arrived", "#009e73", 4], ["drops out", "#d01c1c", 6],
];

const span = (axis) => [
  Math.min(...sites.map((site) => site[axis])) - 1.1 * radius,
  Math.max(...sites.map((site) => site[axis])) + 1.1 * radius,
];
const [[left, right], [bottom, top_]] = [span(0), span(1)];
const scale = Math.min(1020 / (right - left), 640 / (top_ - bottom));
const [width, height] = [(right - left) * scale, (top_ - bottom) * scale];
const place = (x, y) => [(x - left) * scale, (top_ - y) * scale];
[canvas.width, canvas.height, canvas.style.width] = [2 * width, 2 * height, `${width}px`];
const pen = canvas.getContext("2d");
pen.scale(2, 2);

function disc([x, y], size, colour) {
  pen.beginPath();
  pen.arc(x, y, size, 0, 2 * Math.PI);
  pen.fillStyle = colour;
  pen.fill();
}

function draw() {
  const frame = frames[slider.value];
  pen.clearRect(0, 0, width, height);
  sites.forEach((site, edge) => {
    const [x, y] = place(...site);
    disc([x, y], radius * scale, frame.edges.includes(edge) ? "#0072b226" : "#0000000a");
    pen.fillStyle = "#1c2630";
    pen.fillText(`▲ ${edge}`, x - 5, y - 6);
  });
  states.forEach(([, colour, size], state) =>
    frame.ids.forEach((_, i) => {
      if (+frame.states[i] === state) disc(place(frame.xy[2 * i], frame.xy[2 * i + 1]), size, colour);
    }));
  const training = [...frame.states].filter((state) => state !== "0").length;
  byId("status").textContent = `${frame.time.toFixed(1)} s, round ${frame.round} ${frame.phase}:`
    + ` ${frame.edges.length}×${frame.n}, ${training} of ${frame.ids.length} vehicles scheduled`;
  const lost = frame.lost.map(([name, outcome]) => `${name} (${outcome})`).join(", ");
  byId("lost").textContent = `Dropping out of this edge round: ${lost || "nobody"}`;
}

for (const [label, colour] of states) {
  const dot = Object.assign(document.createElement("span"), { textContent: "● " });
  dot.style.color = colour;
  byId("legend").append(dot, `${label}\u2003`);
}
byId("legend").append("Blue cells are scheduled. Point at a vehicle for its id.");

canvas.onmousemove = (event) => {
  const frame = frames[slider.value], zoom = width / canvas.clientWidth;
  const under = frame.ids.filter((_, i) => {
    const [x, y] = place(frame.xy[2 * i], frame.xy[2 * i + 1]);
    return Math.hypot(x - event.offsetX * zoom, y - event.offsetY * zoom) < 6;
  });
  canvas.title = under.map((id) => names[id]).join(", ");
};

let timer = null;
play.onclick = () => {
  const advance = () => { slider.value = (+slider.value + 1) % frames.length; draw(); };
  timer = timer ? clearInterval(timer) : setInterval(advance, 100);
  play.textContent = timer ? "Pause" : "Play";
};
slider.oninput = draw;
draw();
