//go:build linux

package main

import (
	"fmt"
	"strings"
)

// plot is an SVG with a panel of bars for each scenario, each from zero and on its own scale.
func (r *results) plot() string {
	const columns, panelWidth, labelWidth, barWidth, rowHeight, headHeight = 2, 420, 130, 220, 20, 56
	panelHeight := headHeight + rowHeight*len(r.contenders)
	width, height := columns*panelWidth, (len(r.scenarios)+columns-1)/columns*panelHeight+16
	lines := []string{
		fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" `+
			`font-family="sans-serif" font-size="12" fill="#24292f">`, width, height),
		`<title>The proxy benchmark</title><rect width="100%" height="100%" fill="#fff"/>`,
	}
	for i, s := range r.scenarios {
		unit, text := "requests per CPU second; more is better", withCommas
		if s.load == nil {
			unit, text = "KiB; less is better", func(value float64) string { return fmt.Sprintf("%.1f", value) }
		}
		lines = append(lines, fmt.Sprintf(`<g transform="translate(%d %d)"><text x="16" y="28" font-size="14" font-weight="bold">%s</text>`+
			`<text x="16" y="45" fill="#57606a">%s</text>`,
			i%columns*panelWidth, i/columns*panelHeight, s.title, unit))
		longest := 1.0
		for _, c := range r.contenders {
			longest = max(longest, r.figure(cell{c.key, s.key}))
		}
		for row, c := range r.contenders {
			figure := r.figure(cell{c.key, s.key})
			colour := "#afb8c1"
			top := headHeight + row*rowHeight
			if c.key == berth {
				colour = "#0969da"
			}
			length := barWidth * max(figure, 0) / longest
			lines = append(lines, fmt.Sprintf(
				`<text x="16" y="%[1]d">%[2]s</text><rect x="%[3]d" y="%[4]d" width="%.1[5]f" height="14" fill="%[6]s"/>`+
					`<text x="%.1[7]f" y="%[1]d">%[8]s</text>`,
				top+11, c.title, labelWidth, top, length, colour, labelWidth+length+6, text(figure)))
		}
		lines = append(lines, "</g>")
	}
	return strings.Join(append(lines, "</svg>\n"), "\n")
}
