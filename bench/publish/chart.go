package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's measures, in pixels.
const (
	width, top, step = 980, 58, 20
	labelsEnd        = 560
	plotLeft         = labelsEnd + 14
	plotWidth        = width - plotLeft - 20
)

// The ratios at the plot's edges.
const least, most = 1.0 / 100, 4.0

const style = `<style>
svg { font: 12px system-ui, sans-serif; fill: #1f2328; background: #fff }
.faint { fill: #656d76 } .grid { stroke: #d8dee4 } .mark { stroke: #1f2328; stroke-width: 2 }
.met { fill: #2f81b7 } .missed { fill: #d1622b }
@media (prefers-color-scheme: dark) {
svg { fill: #e6edf3; background: #0d1117 } .faint { fill: #9198a1 } .grid { stroke: #30363d } .mark { stroke: #e6edf3 }
}
</style>
`

// at returns where a ratio lies, on a logarithmic scale.
func at(ratio float64) float64 {
	return plotLeft + plotWidth*math.Log(min(max(ratio, least), most)/least)/math.Log(most/least)
}

func plain(markdown string) string { return html.EscapeString(strings.ReplaceAll(markdown, "`", "")) }

// drawChart has a bar for each row with a ratio and a target.
func drawChart(rows []row) string {
	var bars, grid strings.Builder
	y := top
	for _, r := range rows {
		ratio, target, ok := r.comparison()
		if !ok {
			continue
		}
		class := "missed"
		if r.met == "yes" {
			class = "met"
		}
		fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s <tspan class="faint">· %s</tspan></text>`, labelsEnd, y+11, plain(r.work), plain(r.peerName()))
		fmt.Fprintf(&bars, `<rect class="%s" x="%.1f" y="%d" width="%.1f" height="12"/>`, class, at(min(ratio, 1)), y+1, max(1, math.Abs(at(ratio)-at(1))))
		fmt.Fprintf(&bars, `<path class="mark" d="M%.1f %dv16"/>`+"\n", at(target), y-1)
		y += step
	}
	for _, tick := range []struct {
		ratio float64
		label string
	}{{1.0 / 100, "1/100"}, {1.0 / 30, "1/30"}, {1.0 / 10, "1/10"}, {1.0 / 3, "1/3"}, {1, "the peer"}, {3, "3"}} {
		fmt.Fprintf(&grid, `<path class="grid" d="M%.1f %dV%d"/><text class="faint" x="%.1[1]f" y="%[4]d" text-anchor="middle">%s</text>`+"\n",
			at(tick.ratio), top-6, y, top-12, tick.label)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" role="img">
<title>Redoubt's time or memory over its peer's</title>
%s<text x="%d" y="20" text-anchor="end">Redoubt's time or memory over its peer's: left is better. A stroke is the target, and an orange bar misses it.</text>
%s%s</svg>
`, width, y+10, style, width-20, &grid, &bars)
}
