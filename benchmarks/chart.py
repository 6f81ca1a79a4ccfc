"""The README's chart: for each model, the speed of each engine's best form against the fastest peer."""

from statistics import geometric_mean

from benchmarks.tables import ByModel, fastest_peer, speed_ups

FAMILIES = {"octavo": ("Octavo", "#1f6feb"), "ov": ("OpenVINO", "#7d8794"), "ort": ("ONNX Runtime", "#c2c9d1")}
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 140, 130, 78, 13, 16


def speed_chart(results: ByModel, caption: str) -> str:
    """An SVG on its own white card, so that it reads on light and dark pages alike."""
    ratios = speed_ups(results, "octavo")
    unit = (WIDTH - LEFT - RIGHT) / max(1, *ratios.values())
    pitch = len(FAMILIES) * BAR + GAP
    height = TOP + len(ratios) * pitch + 4
    title = f"{geometric_mean(ratios.values()):.2f} times as fast as the fastest peer (geometric mean)"
    marks = [
        f'<rect width="{WIDTH}" height="{height}" rx="8" fill="#fff"/>',
        _text(20, 28, title, 'font-size="16" font-weight="600"'),
        _text(20, 47, f"{caption} Each engine in its fastest form; longer is faster.", 'fill="#59636e"'),
        f'<path d="M{LEFT + unit:.1f} {TOP - 4}V{height - 14}" stroke="#d0d7de" stroke-dasharray="3 3"/>',
    ]
    for index, (name, colour) in enumerate(FAMILIES.values()):
        marks += [_bar(LEFT + 100 * index, 57, 12, colour), _text(LEFT + 100 * index + 17, 67, name)]
    for row, model in enumerate(ratios):
        times, top = results[model], TOP + row * pitch
        marks.append(_text(LEFT - 10, top + 1.5 * BAR + 3, model, 'text-anchor="end" font-size="13"'))
        for index, (family, (_, colour)) in enumerate(FAMILIES.items()):
            if not (own := [time for engine, time in times.items() if engine.split("-")[0] == family]):
                continue
            ratio, y = times[str(fastest_peer(times))] / min(own), top + index * BAR
            label = f"{min(own):.3g} ms" + (f", {ratio:.2f}×" if family == "octavo" else "")
            style = 'font-weight="600"' if family == "octavo" else 'fill="#59636e" font-size="11"'
            marks += [_bar(LEFT, y, ratio * unit, colour), _text(LEFT + ratio * unit + 6, y + 10, label, style)]
    frame = f'viewBox="0 0 {WIDTH} {height}" font-family="system-ui, sans-serif" font-size="12" fill="#1f2328"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *marks, "</svg>\n"])


def _bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR - 1}" rx="2" fill="{colour}"/>'


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{words}</text>'
