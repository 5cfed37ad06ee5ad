"""Scripts that draw a large map without a large cluster, and read it back."""

# A map of 1,920 nodes at the top of the page. `hold` gives the cards of one node to a job and frees all others.
DENSE = """async () => {
  const { FleetMap } = await import("/static/js/nodes/map/map.js");
  const panel = document.createElement("div");
  document.getElementById("page").prepend(panel);
  window.map = new FleetMap(panel.appendChild(document.createElement("div")));
  const row = (index, held) => ({
    domain: `d${index >> 4}`, model: "H100", liveness: "Up", health: "Healthy", ready: true,
    gpus: [{ unit: "card", total: 8, free: held ? 0 : 8, held: held ? [["team/job", "default", 8]] : [] }],
  });
  const free = Array.from({ length: 1920 }, (_, index) => row(index, false));
  window.hold = (one) => map.show(free.map((each, index) => [`n${index}`, index === one ? row(index, true) : each]));
}"""
# Holders come, grow, shrink and go at random. Gives the steps at which the running totals differ from a fresh count.
WRONG_TOTALS = """async () => {
  const { HolderTotals } = await import("/static/js/nodes/map/allocations.js");
  let seed = 1;
  const below = (limit) => (seed = (seed * 16807) % 2147483647) % limit;
  const holders = () => Array.from({ length: below(3) }, () => [`job-${below(15)}`, "", 1 + below(4)]);
  const [running, rows, wrong] = [new HolderTotals((owner) => owner, 4), new Map(), []];
  for (let step = 0; step < 500; step++) {
    if (below(5)) rows.set(below(12), { gpus: [{ unit: "card", held: holders() }] });
    else rows.delete(below(12));
    running.update([...rows]);
    const cards = {};
    for (const { gpus } of rows.values()) for (const [job, , n] of gpus[0].held) cards[job] = (cards[job] ?? 0) + n;
    const all = Object.entries(cards).sort(([a, m], [b, n]) => n - m || a.slice(4) - b.slice(4));
    const shown = running.largest.map(({ name, units }) => [name, units.card]);
    if (running.size !== all.length || String(shown) !== String(all.slice(0, 4))) wrong.push(step);
  }
  return wrong;
}"""
# A wall's map of 400 nodes, whose cells are large enough to be animated, at a zoom that puts them between pixels.
ANIMATED = """async () => {
  const { FleetMap } = await import("/static/js/nodes/map/map.js");
  window.scene = document.getElementById("page").appendChild(document.createElement("div"));
  const root = scene.appendChild(document.createElement("div"));
  root.style.cssText = "width: 916px; height: 400px; zoom: 1.37";
  window.map = new FleetMap(root, { packed: true });
  const row = (index, turn) => {
    const held = [0, 1, 2].filter((n) => (index + turn + n) % 3).map((n) => [`team/job-${n * turn}`, "", n + 1]);
    const gpus = [{ unit: "card", total: 8, free: 8, held }];
    return { domain: `d${index >> 4}`, liveness: "Up", health: "Healthy", ready: true, cordoned: index === 7, gpus };
  };
  window.turn = (n) => map.show(Array.from({ length: 400 }, (_, index) => [`n${index}`, row(index, n)]));
  window.frame = () => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
  turn(0);
  await frame();
}"""
# After a change has played out, the number of values by which the canvas differs from one that is painted afresh.
LEFT_BEHIND = """async () => {
  const canvas = scene.querySelector("canvas");
  const pixels = () => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  turn(1);
  do await frame();
  while (map.inOrder().some((tile) => tile.moving?.length || tile.cells.some((cell) => cell.previous)));
  const played = pixels();
  map.setOptions({});
  await frame();
  return pixels().filter((value, at) => Math.abs(value - played[at]) > 24).length;
}"""
KEEPS_CANVAS = """async () => {
  const canvas = scene.querySelector("canvas");
  for (scene.hidden of [true, false]) await frame().then(frame);
  return canvas.isConnected;
}"""
# The nodes under the strongly coloured pixels of every canvas.
COLOURED = """() => {
  const found = new Set();
  for (const canvas of document.querySelectorAll(".map canvas")) {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const box = canvas.getBoundingClientRect();
    for (let at = 0; at < data.length; at += 4) {
      const channels = [data[at], data[at + 1], data[at + 2]];
      if (data[at + 3] < 255 || Math.max(...channels) - Math.min(...channels) < 70) continue;
      const pixel = [(at / 4) % canvas.width, Math.floor(at / 4 / canvas.width)];
      const [x, y] = pixel.map((each) => (each + 0.5) / devicePixelRatio);
      const target = document.elementFromPoint(box.left + x, box.top + y);
      const { left, top } = target.getBoundingClientRect();
      found.add(map.tileAt({ target, offsetX: box.left + x - left, offsetY: box.top + y - top })?.name);
    }
  }
  return [...found];
}"""
