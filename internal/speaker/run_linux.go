package speaker

import (
	"context"
	"fmt"
	"sync"

	"github.com/berth-lb/berth/internal/speaker/heartbeat"
	"github.com/berth-lb/berth/internal/speaker/layer2"
)

// Run takes part in the election until ctx ends. It then hands over its addresses and returns nil. It returns an error
// if it lacks a privilege or cannot open its port. Call it only once.
func (s *Speaker) Run(ctx context.Context) error {
	if n := len(s.options.Node); n == 0 || n > heartbeat.MaxNodeName {
		return fmt.Errorf("the speaker's node name is %q; give one of 1 to %d characters", s.options.Node, heartbeat.MaxNodeName)
	}
	in, err := newInbox()
	if err != nil {
		return err
	}
	defer in.close()

	// The background goroutines outlive ctx, because the handover still needs them.
	backgroundCtx, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	var background sync.WaitGroup
	defer background.Wait()
	defer stopBackground()
	background.Go(func() {
		err := layer2.Watch(backgroundCtx, func(all layer2.Interfaces, err error) {
			if err != nil {
				s.options.Logger.Warn("cannot list the node's interfaces; keeping the last list", "error", err)
				return
			}
			in.interfaces.Store(&all)
			in.wake()
		})
		if err != nil {
			in.failure.Store(&err)
			in.wake()
		}
	})
	background.Go(func() { watchNeighbours(backgroundCtx, in, s.options.Logger) })
	// Wake the loop for each new config, and once when ctx ends.
	background.Go(func() {
		stopping := ctx.Done()
		for {
			select {
			case <-s.configChanged:
			case <-stopping:
				stopping = nil
			case <-backgroundCtx.Done():
				return
			}
			in.wake()
		}
	})

	l := newLoop(s, in)
	defer l.close()
	background.Go(func() { l.checker.Run(backgroundCtx) })
	return l.run(ctx)
}
