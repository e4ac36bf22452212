//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-lb/berth/test/bench/rig"
)

const (
	mebibyte     = 1 << 20
	memoryTarget = 30 * mebibyte
)

// recordPeakMemory reads the speakers' high-water marks, which a power cut would lose.
func (b *bench) recordPeakMemory(ctx context.Context) error {
	for _, n := range edgeNodes() {
		speaker, err := b.readyPod(ctx, n, speakerLabels(), time.Time{})
		if err != nil {
			return err
		}
		peak, err := rig.PeakRSS(speaker)
		if err != nil {
			return err
		}
		b.speakerPeak = max(b.speakerPeak, peak)
	}
	return nil
}

func (b *bench) reportMemory(ctx context.Context) error {
	if err := b.recordPeakMemory(ctx); err != nil {
		return fmt.Errorf("memory: %w", err)
	}
	return rig.ReportTarget(b.speakerPeak < memoryTarget, "the highest peak RSS of any speaker is %.1f MiB; the target is under %d MiB",
		float64(b.speakerPeak)/mebibyte, memoryTarget/mebibyte)
}
