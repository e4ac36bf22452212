//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/soak/schedule"
)

const (
	recentSteps = 20
	maxDumps    = 10
)

// logStep prints a line of progress, and keeps it for the report of a breach.
func (s *soak) logStep(format string, args ...any) {
	line := fmt.Sprintf("%s %6.1f s  %s", time.Now().Format("15:04:05.000"), time.Since(s.began).Seconds(), fmt.Sprintf(format, args...))
	s.steps = append(s.steps, line)
	fmt.Println(line)
}

// reportBreaches passes the queued observations to the judge, and prints any breaches. Every fault so far must already
// have been recorded with the judge.
func (s *soak) reportBreaches() {
	for _, check := range s.observed.take() {
		check(s.judge)
	}
	breaches := s.judge.Report()
	if len(breaches) == 0 {
		return
	}
	s.breaches = append(s.breaches, breaches...)
	var report strings.Builder
	for _, breach := range breaches {
		fmt.Fprintln(&report, breach)
	}
	fmt.Fprintf(&report, "  in %s, after these steps:\n    %s\n",
		s.options, strings.Join(s.steps[max(0, len(s.steps)-recentSteps):], "\n    "))
	fmt.Print(report.String())
	s.dump(report.String())
}

// dump saves the cluster's state and logs, which are lost when the lab goes down.
func (s *soak) dump(cause string) {
	s.dumps++
	if s.dumps > maxDumps {
		return
	}
	file := filepath.Join(s.evidence, fmt.Sprintf("evidence-%d.txt", s.dumps))
	if err := os.WriteFile(file, []byte(cause+"\n"+onlab.Dump()), 0o600); err != nil {
		fmt.Println("  cannot save the cluster's state:", err)
		return
	}
	fmt.Println("  the cluster's state and logs are in", file)
}

// summarize prints the result of the run. ended is the error that ended the run early, or nil.
func (s *soak) summarize(ended error) error {
	s.reportBreaches()
	if ended != nil {
		s.dump(ended.Error())
		ended = fmt.Errorf("the run ended early: %w", ended)
	}
	fmt.Printf("\n%s: %d rounds in %s; judged %d requests, %d looks at the LAN and %d lists of load balancers\n",
		s.options,
		len(s.finishedRounds),
		time.Since(s.began).Round(time.Second),
		s.observed.requests.Load(),
		s.observed.lanQueries.Load(),
		s.observed.lists.Load())
	if left := schedule.LeftOut(s.finishedRounds, s.faults); len(left) > 0 {
		fmt.Printf("Faults left out: %s\n", strings.Join(left, ","))
	} else {
		fmt.Println("No fault was left out.")
	}
	for _, breach := range s.breaches {
		fmt.Println(breach)
	}
	if len(s.breaches) > 0 {
		return errors.Join(ended, fmt.Errorf("%d breaches", len(s.breaches)))
	}
	if ended == nil {
		fmt.Println("No breach.")
	}
	return ended
}
