package speaker

import (
	"context"
	"fmt"
	"sync"

	"github.com/berth-lb/berth/internal/speaker/heartbeat"
	"github.com/berth-lb/berth/internal/speaker/layer2"
)

// Run speaks until ctx ends, then hands its addresses over and returns nil. It
// returns an error if it lacks a privilege or its port. Call it once.
func (s *Speaker) Run(ctx context.Context) error {
	if n := len(s.options.Node); n == 0 || n > heartbeat.MaxNodeName {
		return fmt.Errorf("the speaker's node name is %q; give one of 1 to %d characters", s.options.Node, heartbeat.MaxNodeName)
	}
	in, err := newInbox()
	if err != nil {
		return err
	}
	defer in.close()

	// The helpers outlive ctx: the handover still needs them.
	helping, stopHelpers := context.WithCancel(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stopHelpers()
	helpers.Go(func() {
		err := layer2.Watch(helping, func(all layer2.Interfaces, err error) {
			if err != nil {
				s.options.Logger.Warn("keeping the last list of interfaces", "error", err)
				return
			}
			in.interfaces.Store(&all)
			in.ring()
		})
		if err != nil {
			in.failure.Store(&err)
			in.ring()
		}
	})
	helpers.Go(func() { watchNeighbours(helping, in, s.options.Logger) })
	helpers.Go(func() {
		for stopping := ctx.Done(); ; in.ring() {
			select {
			case <-s.applied:
			case <-stopping:
				stopping = nil
			case <-helping.Done():
				return
			}
		}
	})

	l := newLoop(s, in)
	defer l.close()
	helpers.Go(func() { l.checker.Run(helping) })
	return l.run(ctx)
}
