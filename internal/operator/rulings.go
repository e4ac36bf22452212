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

// rulingPace batches reports, and bounds the delay of a renewal.
const rulingPace = speakerapi.RulingRenewal / 4

// speakerFeed publishes the speakers' document. The config follows the cluster, and the rulings in it follow the speakers' reports.
type speakerFeed struct {
	server *feed.Server
	logger *slog.Logger

	mu       sync.Mutex
	config   speakerapi.Config
	revision uint64
	rulings  map[netip.Addr]speakerapi.Ruling
}

func (f *speakerFeed) setConfig(config speakerapi.Config, revision uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.config, f.revision = config, revision
	f.publish()
}

func (f *speakerFeed) setRulings(rulings map[netip.Addr]speakerapi.Ruling) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if maps.EqualFunc(rulings, f.rulings, speakerapi.Ruling.Equal) {
		return
	}
	for address, ruling := range rulings {
		if len(ruling.Yield) > 0 && len(f.rulings[address].Yield) == 0 {
			f.logger.Info("choosing between holders that do not hear each other", "address", address, "holder", ruling.Holder, "yield", ruling.Yield)
		}
	}
	f.rulings = rulings
	f.publish()
}

func (f *speakerFeed) publish() {
	config := f.config
	config.Addresses = maps.Clone(config.Addresses)
	for address, ruling := range f.rulings {
		if entry, exists := config.Addresses[address]; exists {
			entry.Ruling = ruling
			config.Addresses[address] = entry
		}
	}
	document, err := feed.EncodeConfig(config)
	if err != nil {
		f.logger.Error("cannot publish", "topic", topicSpeakers, "error", err)
		return
	}
	f.server.Publish(topicSpeakers, document, f.revision)
}

// keepRuling chooses between nodes that hold one address and do not hear each other. Every replica
// does so for its own speakers. They have the same reports, and so make the same choice.
func (o *Operator) keepRuling(ctx context.Context) {
	var arbiter speakerapi.Arbiter
	for wait.For(ctx, rulingPace) {
		rulings := arbiter.Rule(gatherEvidence(o.board.All()).speakers, time.Now())
		o.speakers.setRulings(rulings)
		if len(rulings) > 0 {
			continue
		}
		select {
		case <-o.rulingDue:
		case <-ctx.Done():
		}
	}
}
