package main

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// tolerance is how many times faster than the cluster a figure may grow.
// At four times the size, quadratic growth would score 4.
const tolerance = 1.5

type result struct {
	claims, routes int
	// converge is from the operator's start until all is written, and cpu is what it used for that.
	converge, cpu time.Duration
	// change is the median time from a new Ingress to its status.
	change time.Duration
	// peakBytes is the most memory that the operator had resident.
	peakBytes int64
}

type figure struct {
	name, unit string
	value      float64
}

func (r result) figures() []figure {
	return []figure{
		{"Time to converge", "s", r.converge.Seconds()},
		{"Operator's CPU time", "s", r.cpu.Seconds()},
		{"New Ingress to its status", "ms", r.change.Seconds() * 1000},
		{"Peak RSS", "MiB", float64(r.peakBytes) / (1 << 20)},
	}
}

// table gives each figure with its ratio to that of the smallest size, which comes first.
func table(results []result) string {
	var text strings.Builder
	base := results[0].figures()
	text.WriteString("| Claims | Routes |")
	for _, each := range base {
		fmt.Fprintf(&text, " %s |", each.name)
	}
	text.WriteString("\n|" + strings.Repeat("---|", len(base)+2) + "\n")
	for _, r := range results {
		fmt.Fprintf(&text, "| %d (%.1fx) | %d |", r.claims, float64(r.claims)/float64(results[0].claims), r.routes)
		for i, each := range r.figures() {
			fmt.Fprintf(&text, " %.1f %s (%.1fx) |", each.value, each.unit, each.value/base[i].value)
		}
		text.WriteString("\n")
	}
	return text.String()
}

func judge(results []result) error {
	var failures []error
	base := results[0].figures()
	for _, r := range results[1:] {
		growth := float64(r.claims) / float64(results[0].claims)
		for i, each := range r.figures() {
			if ratio := each.value / base[i].value; ratio > tolerance*growth {
				failures = append(failures,
					fmt.Errorf("%q grows %.1f times for %.1f times the claims, which is worse than linear", each.name, ratio, growth))
			}
		}
	}
	return errors.Join(failures...)
}
