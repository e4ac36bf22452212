package operator

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// Two nodes that miss each other's heartbeats can both hold one address. The operator then acts as an arbiter: it sends
// the speakers a decision, which names the node that keeps the address and the nodes that must yield (release) it. A
// decision expires unless it is renewed, so that a failover never needs the operator.

// arbitrationInterval is the least time between two rounds of runArbiter. It batches reports, and is short enough that
// a decision is renewed on time.
const arbitrationInterval = speakerapi.DecisionRenewal / 4

// speakerFeed publishes the speakers' document, which combines two inputs that change independently.
// The config comes from the view. The decisions between conflicting holders come from runArbiter.
type speakerFeed struct {
	server *feed.Server
	logger *slog.Logger

	mu        sync.Mutex
	config    speakerapi.Config
	revision  uint64
	decisions map[netip.Addr]speakerapi.Decision
}

func (f *speakerFeed) setConfig(config speakerapi.Config, revision uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.config = config
	f.revision = revision
	f.publish()
}

func (f *speakerFeed) setDecisions(decisions map[netip.Addr]speakerapi.Decision) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if maps.EqualFunc(decisions, f.decisions, speakerapi.Decision.Equal) {
		return
	}
	for address, decision := range decisions {
		startsYielding := len(decision.Yield) > 0 && len(f.decisions[address].Yield) == 0
		if startsYielding {
			f.logger.Info("several nodes hold one address because they miss each other's heartbeats; telling all but one to yield",
				"address", address, "holder", decision.Holder, "yield", decision.Yield)
		}
	}
	f.decisions = decisions
	f.publish()
}

// publish sends the config, with the decisions added, to the speakers. The caller must hold the lock.
func (f *speakerFeed) publish() {
	config := f.config
	config.Addresses = maps.Clone(config.Addresses)
	for address, decision := range f.decisions {
		if entry, exists := config.Addresses[address]; exists {
			entry.Decision = decision
			config.Addresses[address] = entry
		}
	}
	document, err := feed.EncodeConfig(config)
	if err != nil {
		f.logger.Error("cannot encode the speakers' config, so they keep their old one", "topic", topicSpeakers, "error", err)
		return
	}
	f.server.Publish(topicSpeakers, document, f.revision)
}

// runArbiter picks one holder when several nodes hold the same address because they miss each other's heartbeats.
// Every replica does this for the speakers that are connected to it. All replicas have the same reports, so they pick the same node.
func (o *Operator) runArbiter(ctx context.Context) {
	var arbiter speakerapi.Arbiter
	for wait.For(ctx, arbitrationInterval) {
		decisions := arbiter.Decide(indexReports(o.reports.All()).speakers, time.Now())
		o.speakers.setDecisions(decisions)
		if len(decisions) > 0 {
			continue // A decision must be renewed even if no new report comes.
		}
		select {
		case <-o.arbitrationDue:
		case <-ctx.Done():
		}
	}
}
