//go:build linux

package main

import (
	"io"
	"strings"
	"testing"
	"time"
)

func TestTargetsGoByTheMedianOfEachRoundsRatio(t *testing.T) {
	judge := func(ours, theirs []float64) error {
		r := &results{samples: map[cell][]sample{}}
		for round := range ours {
			r.add(berth, "http1", sample{figure: ours[round]})
			r.add("nginx", "http1", sample{figure: theirs[round]})
		}
		return r.judge(io.Discard)
	}
	// The ratios of the medians would be 0.5 and 1.4.
	if err := judge([]float64{9, 10, 27}, []float64{10, 20, 30}); err != nil {
		t.Errorf("a median of 0.9 missed: %v", err)
	}
	if err := judge([]float64{7, 28, 28}, []float64{10, 20, 40}); err == nil || !strings.Contains(err.Error(), "0.700 times nginx") {
		t.Errorf("a median of 0.7 got %v", err)
	}
}

func TestAnyBadReplyFailsALoad(t *testing.T) {
	if got, err := readWrk("text\nRESULT 10 12000 0 2500\n", smallBody); err != nil || got != (loadResult{10, 2500 * time.Microsecond}) {
		t.Errorf("a good run of wrk got %v, %v", got, err)
	}
	for _, printed := range []string{"RESULT 10 12000 1 2500", "RESULT 10 3000 0 2500", "RESULT 0 0 0 0", "unable to connect"} {
		if _, err := readWrk(printed, smallBody); err == nil {
			t.Errorf("wrk's %q passed", printed)
		}
	}
	const clean, log = "Application protocol: h2\n2 succeeded, 0 failed, 0 errored, 0 timeout", "1\t200\t90\n2\t200\t70\n"
	if got, err := readH2load(clean, log); err != nil || got != (loadResult{2, 90 * time.Microsecond}) {
		t.Errorf("a good run of h2load got %v, %v", got, err)
	}
	for _, run := range [][2]string{
		{clean, log + "3\t302\t50\n"}, {clean, ""},
		{strings.Replace(clean, "0 failed", "10 failed", 1), log}, {strings.Replace(clean, "h2", "http/1.1", 1), log},
	} {
		if _, err := readH2load(run[0], run[1]); err == nil {
			t.Errorf("h2load's %q passed", run)
		}
	}
}
