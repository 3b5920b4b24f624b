"""Every comparison on one logarithmic axis, losses beside wins."""

import matplotlib.pyplot as plt


def draw(rows, path):
    rows = [row for row in rows if row.theirs is not None][::-1]
    labels = [f"{row.work}  vs  {row.peer}".replace("`", "") for row in rows]
    figure, axes = plt.subplots(figsize=(11, 0.26 * len(rows) + 1))
    colours = ["#2a7f62" if row.speedup >= 1 else "#c4503b" for row in rows]
    bars = axes.barh(labels, [row.speedup - 1 for row in rows], left=1, color=colours, height=0.7)
    axes.bar_label(bars, [f"{row.speedup:.2f}x" for row in rows], padding=3, fontsize=7)
    goals = [(row.goal, place) for place, row in enumerate(rows) if row.goal]
    axes.scatter(*zip(*goals, strict=True), marker="|", color="black", s=110, zorder=3, label="target")
    axes.axvline(1, color="grey", linewidth=0.8)
    speedups = [row.speedup for row in rows]
    axes.set(xscale="log", xlim=(min(speedups) / 2, max(speedups) * 2), ylim=(-1, len(rows)))
    axes.set_xlabel("their time ÷ ours (right of 1: checkfu-mount is faster)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", fontsize=8)
    figure.savefig(path, bbox_inches="tight", dpi=100)
