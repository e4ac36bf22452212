//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// sample is one measurement.
type sample struct {
	// figure is requests per CPU second, or KiB per idle connection.
	figure float64
	p99    time.Duration
	// busy is the share of its core that the proxy used.
	busy       float64
	restingMiB float64
}

type cell struct{ contender, scenario string }

// results has each cell's samples, one for each round.
type results struct {
	contenders []contender
	scenarios  []scenario
	samples    map[cell][]sample
}

func (r *results) add(contender, scenario string, got sample) {
	at := cell{contender, scenario}
	r.samples[at] = append(r.samples[at], got)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (r *results) medianOf(at cell, part func(sample) float64) float64 {
	var values []float64
	for _, each := range r.samples[at] {
		values = append(values, part(each))
	}
	return median(values)
}

func (r *results) figure(at cell) float64 {
	return r.medianOf(at, func(s sample) float64 { return s.figure })
}

// ratios returns Berth's figure divided by a peer's, for each round.
func (r *results) ratios(peer cell) []float64 {
	ours, theirs := r.samples[cell{berth, peer.scenario}], r.samples[peer]
	var ratios []float64
	for round := range min(len(ours), len(theirs)) {
		ratios = append(ratios, ours[round].figure/theirs[round].figure)
	}
	return ratios
}

// judge prints each target's result, and returns an error if any target is missed.
func (r *results) judge(w io.Writer) error {
	var missed []error
	for _, target := range []struct {
		peer  cell
		least float64
	}{{cell{"nginx", "http1"}, 0.8}, {cell{"traefik", "http1"}, 3}, {cell{"traefik", "http2"}, 2}} {
		ratios := r.ratios(target.peer)
		if len(ratios) == 0 {
			_, _ = fmt.Fprintf(w, "Not measured: %s against %s\n", target.peer.scenario, target.peer.contender)
			continue
		}
		outcome := "Met"
		result := fmt.Sprintf("%s is %.3f times %s (rounds from %.2f to %.2f); the target is %g",
			target.peer.scenario, median(ratios), target.peer.contender, slices.Min(ratios), slices.Max(ratios), target.least)
		if median(ratios) < target.least {
			outcome = "MISSED"
			missed = append(missed, errors.New(result))
		}
		_, _ = fmt.Fprintf(w, "%s: %s\n", outcome, result)
	}
	return errors.Join(missed...)
}

// tables are Markdown, as docs/performance.md has them.
func (r *results) tables() string {
	var loads []named
	for _, s := range r.scenarios {
		if s.load != nil {
			loads = append(loads, s.named)
		}
	}
	var tables []string
	if len(loads) > 0 {
		tables = append(tables, table("Requests per CPU second", r.contenders, loads, func(at cell) string { return withCommas(r.figure(at)) }))
		if len(r.contenders) > 1 && r.contenders[0].key == berth {
			tables = append(tables, table("Berth's ratio to", r.contenders[1:], loads, func(at cell) string {
				return fmt.Sprintf("%.2f", median(r.ratios(at)))
			}))
		}
		tables = append(tables, table("p99, ms", r.contenders, loads, func(at cell) string {
			return fmt.Sprintf("%.1f", r.medianOf(at, func(s sample) float64 { return milliseconds(s.p99) }))
		}))
	}
	if len(loads) < len(r.scenarios) {
		columns := []named{{"resting", "With the routes loaded, MiB"}, {idle, "Per idle connection, KiB"}}
		tables = append(tables, table("Memory", r.contenders, columns, func(at cell) string {
			got := r.samples[cell{at.contender, idle}][0]
			if at.scenario == idle {
				return fmt.Sprintf("%.1f", got.figure)
			}
			return fmt.Sprintf("%.0f", got.restingMiB)
		}))
	}
	return strings.Join(tables, "\n")
}

func table(corner string, rows []contender, columns []named, text func(cell) string) string {
	lines := []string{"| " + corner + " |", "|---|" + strings.Repeat("---|", len(columns))}
	for _, column := range columns {
		lines[0] += " " + column.title + " |"
	}
	for _, row := range rows {
		line := "| " + row.title + " |"
		for _, column := range columns {
			line += " " + text(cell{row.key, column.key}) + " |"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n") + "\n"
}

// withCommas writes a whole number with commas.
func withCommas(value float64) string {
	text := fmt.Sprintf("%.0f", value)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}
