package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The targets.
const (
	maxSlowdown = 2
	maxBytes    = 200 << 20
)

// series holds the times of the neighbour's endpoint changes with one fill, or with none.
type series struct {
	name                  string
	routes, greedyChanges int
	times                 []time.Duration
	// cpuShare is the part of one core that the operator used meanwhile, and peakBytes its highest RSS until the end of the series.
	cpuShare  float64
	peakBytes int64
}

type results struct {
	quiet  series
	filled []series
}

func (s series) percentile(percent int) time.Duration {
	return slices.Sorted(slices.Values(s.times))[(len(s.times)-1)*percent/100]
}

func (r results) slowdown(s series) float64 {
	return float64(s.percentile(50)) / float64(r.quiet.percentile(50))
}

func (r results) table() string {
	var text strings.Builder
	text.WriteString("| Fill | Routes | Its changes | Median, ms | Against quiet | 90th percentile, ms | Worst, ms " +
		"| Operator's CPU | Peak RSS so far |\n|---|---|---|---|---|---|---|---|---|\n")
	for _, s := range append([]series{r.quiet}, r.filled...) {
		ms := func(percent int) float64 { return s.percentile(percent).Seconds() * 1000 }
		fmt.Fprintf(&text, "| %s | %d | %d | %.1f | %.2f | %.1f | %.1f | %.0f%% | %d MiB |\n",
			s.name, s.routes, s.greedyChanges, ms(50), r.slowdown(s), ms(90), ms(100), 100*s.cpuShare, s.peakBytes>>20)
	}
	return text.String()
}

func (r results) judge() error {
	var missed []error
	for _, s := range r.filled {
		if r.slowdown(s) > maxSlowdown {
			missed = append(missed, fmt.Errorf("beside %s, the neighbour's endpoint changes take %.2f times as long; the target is %d",
				s.name, r.slowdown(s), maxSlowdown))
		}
		if s.peakBytes > maxBytes {
			missed = append(missed, fmt.Errorf("by the end of %s, the operator had used %d MiB; the target is %d",
				s.name, s.peakBytes>>20, maxBytes>>20))
		}
	}
	return errors.Join(missed...)
}
