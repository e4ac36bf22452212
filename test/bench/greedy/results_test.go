package main

import (
	"testing"
	"time"
)

func TestTheTargetsAreJudged(t *testing.T) {
	for name, c := range map[string]struct {
		filled series
		met    bool
	}{
		"at both targets": {series{times: []time.Duration{90, 20, 1}, peakBytes: maxBytes}, true},
		"too slow":        {series{times: []time.Duration{21, 21, 1}}, false},
		"too large":       {series{times: []time.Duration{10}, peakBytes: maxBytes + 1}, false},
	} {
		err := results{quiet: series{times: []time.Duration{9, 10, 50}}, filled: []series{c.filled}}.judge()
		if (err == nil) != c.met {
			t.Errorf("%s: the verdict is %v", name, err)
		}
	}
}
