//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/test/bench/rig"
	"github.com/berth-lb/berth/test/onlab"
)

// history is what the speakers logged about their addresses before and after one moment.
type history struct {
	takenBefore int
	// changes are the takeovers and releases since, as logged.
	changes []string
}

func (h *history) add(log string, moment time.Time) error {
	for line := range strings.Lines(log) {
		var entry struct {
			Time time.Time `json:"time"`
			Msg  string    `json:"msg"`
		}
		if err := json.Unmarshal([]byte(line), &entry); err != nil {
			return fmt.Errorf("a speaker logged %q: %w", line, err)
		}
		taken, released := entry.Msg == "holding address", entry.Msg == "released address"
		switch {
		case !entry.Time.Before(moment) && (taken || released):
			h.changes = append(h.changes, strings.TrimSpace(line))
		case taken:
			h.takenBefore++
		}
	}
	return nil
}

// changesSince lists every takeover and release that the speakers have logged, however brief.
func changesSince(ctx context.Context, speakers []corev1.Pod, moment time.Time, held int) ([]string, error) {
	var h history
	for _, speaker := range speakers {
		log, err := rig.Output(ctx, "kubectl", "logs", "--namespace", onlab.SystemNamespace, speaker.Name)
		if err != nil {
			return nil, err
		}
		if err := h.add(log, moment); err != nil {
			return nil, err
		}
	}
	// A truncated log or a reworded message must not be mistaken for a run in which nothing moved.
	if h.takenBefore < held {
		return nil, fmt.Errorf("the speakers' logs show %d earlier takeovers for %d addresses, so they cannot show that nothing moved",
			h.takenBefore, held)
	}
	return h.changes, nil
}
