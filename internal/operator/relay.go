package operator

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/operator/reports"
)

// keepRelaying shares reports among replicas. Each follows every other's over
// the feed itself, so whichever becomes leader has the whole picture already.
func (o *Operator) keepRelaying(ctx context.Context) {
	var followers sync.WaitGroup
	defer followers.Wait()
	following := map[string]context.CancelFunc{}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	o.reportsChanged.Raise() // Even an empty document shows another replica that it reaches this one.
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.reportsChanged:
			o.publishReports()
		case <-ticker.C:
			o.board.Expire()
			replicas := o.otherReplicas()
			for address, stop := range following {
				if replicas[address] == "" {
					stop()
					delete(following, address)
				}
			}
			for address := range replicas {
				if following[address] == nil {
					followed, stop := context.WithCancel(ctx)
					following[address] = stop
					followers.Go(func() { o.followReplica(followed, address) })
				}
			}
		}
	}
}

func (o *Operator) publishReports() {
	edition, err := feed.EncodeEntries(o.board.Local())
	if err != nil {
		o.Logger.Error("cannot share reports", "error", err)
		return
	}
	o.server.Publish(topicReports, edition, 0)
}

// otherReplicas has the names of the other replicas' pods, by the address of their feed.
func (o *Operator) otherReplicas() map[string]string {
	_, port, _ := net.SplitHostPort(o.FeedListener.Addr().String())
	addresses := map[string]string{}
	for _, pod := range o.view.Load().Pods {
		if pod.Labels[children.LabelComponent] == "operator" && pod.Name != o.Name && pod.Status.PodIP != "" && !children.Ended(pod) {
			addresses[net.JoinHostPort(pod.Status.PodIP, port)] = pod.Name
		}
	}
	return addresses
}

// followReplica starts afresh after each break, since unlike a route table a report is worthless once stale.
func (o *Operator) followReplica(ctx context.Context, address string) {
	defer o.relayBreaks.end(address)
	for {
		err := feed.NewReceiver(feed.ReceiverOptions{
			Logger: slog.New(slog.DiscardHandler),
			Source: func() (feed.Source, error) {
				shared := o.credentials.Load()
				return feed.Source{Address: address, CA: shared.roots, Token: shared.replicaToken}, nil
			},
			Apply: func(edition *feed.Edition) error {
				o.relayBreaks.end(address)
				entries, err := feed.DecodeEntries[reports.Entry](edition, "")
				if err == nil {
					o.board.Relay(address, entries)
				}
				return err
			},
		}).RunOnce(ctx)
		o.relayBreaks.begin(address)
		o.board.Relay(address, nil)
		o.Logger.Debug("lost another replica's reports", "address", address, "error", err)
		if !wait.For(ctx, time.Second) {
			return
		}
	}
}
