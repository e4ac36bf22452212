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

// Each speaker and proxy reports to only one operator replica, but every replica needs all reports. The relay copies
// them between the replicas. storedreports.go has the fallback for when the replicas cannot reach each other.

// runRelay shares the pods' reports among the replicas, until the context ends. It publishes this replica's reports on the feed,
// and connects to every other replica's feed for theirs. So whichever replica becomes the leader already has all reports.
func (o *Operator) runRelay(ctx context.Context) {
	var followers sync.WaitGroup
	defer followers.Wait()
	following := map[string]context.CancelFunc{} // The key is the address of the other replica's feed.
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	// A document is published even if there are no reports yet, because receiving it shows another replica that its connection works.
	o.reportsChanged.Raise()
	for {
		select {
		case <-ctx.Done():
			return
		case <-o.reportsChanged:
			o.publishReports()
		case <-ticker.C:
			o.reports.Expire()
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
					followers.Go(func() { o.followTraffic(followed, address) })
				}
			}
		}
	}
}

// publishReports sends the other replicas the reports of the pods that are connected to this replica.
func (o *Operator) publishReports() {
	edition, err := feed.EncodeEntries(o.reports.Local())
	if err != nil {
		o.Logger.Error("cannot encode the pods' reports for the other replicas", "error", err)
		return
	}
	// The last argument is the cluster's revision. It is zero, because reports do not come from a snapshot of the
	// cluster.
	o.server.Publish(topicReports, edition, 0)
}

// otherReplicas returns the pod name of each other replica, by the address of its feed.
func (o *Operator) otherReplicas() map[string]string {
	_, port, _ := net.SplitHostPort(o.FeedListener.Addr().String())
	addresses := map[string]string{}
	for _, pod := range o.view.Load().Pods {
		isOtherReplica := pod.Labels[children.LabelComponent] == "operator" && pod.Name != o.Name
		if isOtherReplica && pod.Status.PodIP != "" && !children.HasEnded(pod) {
			addresses[net.JoinHostPort(pod.Status.PodIP, port)] = pod.Name
		}
	}
	return addresses
}

// followReplica receives another replica's reports until the context ends, and reconnects whenever the connection breaks.
// It withdraws that replica's reports after each break, because a stale report, unlike a stale route table, is of no use.
func (o *Operator) followReplica(ctx context.Context, address string) {
	defer o.relayOutages.end(address)
	for {
		err := feed.NewReceiver(feed.ReceiverOptions{
			Logger: slog.New(slog.DiscardHandler),
			Source: func() (feed.Source, error) {
				shared := o.credentials.Load()
				return feed.Source{Address: address, CA: shared.roots, Token: shared.replicaToken}, nil
			},
			Apply: func(edition *feed.Edition) error {
				o.relayOutages.end(address)
				entries, err := feed.DecodeEntries[reports.Entry](edition, "")
				if err == nil {
					o.reports.Relay(address, entries)
				}
				return err
			},
		}).RunOnce(ctx)
		o.relayOutages.begin(address)
		o.reports.Relay(address, nil)
		o.Logger.Debug("lost the connection that brings another replica's reports", "address", address, "error", err)
		if !wait.For(ctx, time.Second) {
			return
		}
	}
}
