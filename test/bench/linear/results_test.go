package main

import (
	"strings"
	"testing"
)

func TestOnlyGrowthBeyondLinearFails(t *testing.T) {
	small := result{claims: 250, converge: 10, cpu: 10, change: 10, peakBytes: 10}
	large := result{claims: 1000, converge: 45, cpu: 40, change: 10, peakBytes: 30}
	if err := judge([]result{small, large}); err != nil {
		t.Errorf("linear growth fails: %v", err)
	}
	large.cpu = 160
	if err := judge([]result{small, large}); err == nil || !strings.Contains(err.Error(), "CPU time\" grows 16.0 times") {
		t.Errorf("quadratic growth gives %v", err)
	}
}
