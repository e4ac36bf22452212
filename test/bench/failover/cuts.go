//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/berth-lb/berth/test/bench/rig"
	"github.com/berth-lb/berth/test/onlab"
)

const (
	ratioTarget = 1.5
	// gatheringCuts is the most unmeasured power cuts that may be used to move all addresses to one node.
	// One is usually enough.
	gatheringCuts = 3
)

// row holds the outages of one addressCase: one of Berth's and one of keepalived's for each power cut.
type row struct {
	name              string
	berth, keepalived []time.Duration
}

func (r row) ratio() float64 {
	return rig.Median(r.berth).Seconds() / rig.Median(r.keepalived).Seconds()
}

// measureCuts times the power cuts and prints the results. If a cut fails, it still prints the earlier ones.
func (b *bench) measureCuts(ctx context.Context, cuts int) error {
	rows := make([]row, len(b.cases))
	var sets [][]netip.Addr
	for i, c := range b.cases {
		rows[i].name = c.name
		sets = append(sets, c.berth, c.keepalived)
	}
	for done := range cuts {
		outages, holder, err := b.cutHolder(ctx, sets)
		if err != nil {
			err = fmt.Errorf("cut %d: %w", done+1, err)
			b.Progress("%v", err)
			if done > 0 {
				err = errors.Join(err, reportCuts(rows))
			}
			return err
		}
		var figures []string
		for i := range rows {
			berth, keepalived := outages[2*i], outages[2*i+1]
			rows[i].berth, rows[i].keepalived = append(rows[i].berth, berth), append(rows[i].keepalived, keepalived)
			figures = append(figures, fmt.Sprintf("%s %d/%d", rows[i].name, berth.Milliseconds(), keepalived.Milliseconds()))
		}
		b.Progress("cut %d of %d, %s; Berth/keepalived in ms: %s", done+1, cuts, holder, strings.Join(figures, ", "))
	}
	return reportCuts(rows)
}

// cutHolder times one power cut of the node that holds everything, and brings that node back.
func (b *bench) cutHolder(ctx context.Context, sets [][]netip.Addr) ([]time.Duration, node, error) {
	addresses := slices.Concat(sets...)
	holder, err := b.gatherOnOneNode(ctx, addresses)
	if err != nil {
		return nil, 0, err
	}
	outages, err := timeCut(ctx, holder, sets)
	if err == nil {
		err = checkAllServe(ctx, addresses)
	}
	return outages, holder, errors.Join(err, b.powerOn(ctx, holder))
}

// gatherOnOneNode returns the node that holds every address. If the addresses are spread, it cuts one node's power.
// Neither Berth nor keepalived moves an address back afterwards.
func (b *bench) gatherOnOneNode(ctx context.Context, addresses []netip.Addr) (node, error) {
	for range gatheringCuts {
		var held map[node]int
		err := rig.Await(ctx, "every address to serve", func() (err error) {
			held, err = holders(ctx, addresses)
			return err
		})
		err = errors.Join(err, b.recordPeakMemory(ctx))
		if err != nil {
			return 0, err
		}
		for n, count := range held {
			if count == len(addresses) {
				return n, nil
			}
		}
		const emptied = node(1)
		b.Progress("the addresses are spread, as %v; gathering them with a cut that is not measured", held)
		if err := emptied.powerOff(ctx); err != nil {
			return 0, err
		}
		err = rig.Await(ctx, "every address to serve from "+emptied.other().String(), func() error { return checkAllServe(ctx, addresses) })
		err = errors.Join(err, b.powerOn(ctx, emptied))
		if err != nil {
			return 0, err
		}
	}
	return 0, errors.New("the addresses do not stay on one node")
}

func (b *bench) powerOn(ctx context.Context, n node) error {
	if err := rig.Await(ctx, "keepalived to die", func() error { return checkKeepalivedIsDead(n) }); err != nil {
		return err
	}
	booted := time.Now()
	if err := rig.Execute(ctx, onlab.Script, "poweron", n.String()); err != nil {
		return err
	}
	return b.prepare(ctx, n, booted)
}

func reportCuts(rows []row) error {
	fmt.Println("\n| Address | Berth, median | Berth, worst | keepalived, median | keepalived, worst | Ratio of medians |\n" +
		"|---|---|---|---|---|---|")
	var highest float64
	for _, r := range rows {
		fmt.Printf("| %s | %.3f s | %.3f s | %.3f s | %.3f s | %.2f |\n", r.name, rig.Median(r.berth).Seconds(), slices.Max(r.berth).Seconds(),
			rig.Median(r.keepalived).Seconds(), slices.Max(r.keepalived).Seconds(), r.ratio())
		highest = max(highest, r.ratio())
	}
	fmt.Println()
	return rig.ReportTarget(highest <= ratioTarget,
		"over %d power cuts the highest ratio is %.2f; the target is at most %.1f", len(rows[0].berth), highest, ratioTarget)
}
