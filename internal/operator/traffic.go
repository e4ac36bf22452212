package operator

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// This file keeps the proxies' traffic reports, and shares them with the other replicas. The reports stay in memory.
// They cause no reconcile, and are never written to the API server.

const (
	// topicTraffic is the feed's topic on which a replica passes its proxies' traffic reports to the other replicas.
	topicTraffic = "traffic"
	// trafficTokenSuffix follows the replicas' token when a replica asks for topicTraffic.
	trafficTokenSuffix = "/" + topicTraffic
	// batchKey is the only key of that topic's document.
	batchKey = "batch"

	// evidenceMaxAge is how long the evidence is reused, so that many readers cost no more than one.
	evidenceMaxAge = 500 * time.Millisecond
)

// trafficBatch has the reports that a replica got from its own proxies in one second.
type trafficBatch struct {
	// Stamp tells one batch from the next.
	Stamp   int64          `json:"stamp"`
	Reports []proxyTraffic `json:"reports"`
}

type proxyTraffic struct {
	From   feed.Identity     `json:"from"`
	Report trafficapi.Report `json:"report"`
}

// trafficStore has the history of each load balancer's traffic. The zero value is empty. It is safe for concurrent use.
type trafficStore struct {
	mu sync.Mutex
	// histories are keyed by the topic of the load balancer's proxies.
	histories map[string]*keptHistory
	// unshared has this replica's reports that are not in a batch yet.
	unshared []proxyTraffic
}

type keptHistory struct {
	trafficapi.History
	evidence   trafficapi.Evidence
	evidenceAt time.Time
}

// addOwn records a report of a proxy that is connected to this replica.
func (s *trafficStore) addOwn(from feed.Identity, report trafficapi.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A proxy sends one report in each batch's time at most. Later reports are dropped, so a faulty proxy cannot fill the memory.
	const maxPerBatch = 2
	sent := 0
	for _, each := range s.unshared {
		if each.From.Pod == from.Pod {
			sent++
		}
	}
	if sent < maxPerBatch {
		s.unshared = append(s.unshared, proxyTraffic{from, report})
		s.addLocked(from, report)
	}
}

// addRelayed records the reports of another replica's proxies.
func (s *trafficStore) addRelayed(batch trafficBatch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, each := range batch.Reports {
		s.addLocked(each.From, each.Report)
	}
}

func (s *trafficStore) addLocked(from feed.Identity, report trafficapi.Report) {
	if s.histories == nil {
		s.histories = map[string]*keptHistory{}
	}
	if s.histories[from.Topic] == nil {
		s.histories[from.Topic] = &keptHistory{}
	}
	s.histories[from.Topic].Add(from.Pod, report, time.Now())
}

// takeBatch returns this replica's reports since the last call.
func (s *trafficStore) takeBatch() trafficBatch {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch := trafficBatch{Stamp: time.Now().UnixNano(), Reports: s.unshared}
	s.unshared = nil
	return batch
}

// expire forgets old reports, and the load balancers that have no others.
func (s *trafficStore) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.histories, func(_ string, history *keptHistory) bool {
		history.evidence, history.evidenceAt = trafficapi.Evidence{}, time.Time{}
		return history.Expire(time.Now())
	})
}

// evidence returns what the proxies of a load balancer have seen. The caller must not modify the result.
func (s *trafficStore) evidence(balancer *plan.Balancer) trafficapi.Evidence {
	s.mu.Lock()
	defer s.mu.Unlock()
	history := s.histories[proxyTopic(plan.ChildName(balancer.Object.Name))]
	if history == nil {
		return trafficapi.Evidence{}
	}
	if now := time.Now(); now.Sub(history.evidenceAt) >= evidenceMaxAge {
		history.evidence, history.evidenceAt = history.Evidence(now), now
	}
	return history.evidence
}

// Traffic returns what the proxies of some claims have seen, by claim.
func (o *Operator) Traffic(claims []*plan.Claim) map[types.NamespacedName]trafficapi.Evidence {
	byClaim := map[types.NamespacedName]trafficapi.Evidence{}
	for _, claim := range claims {
		if claim.Balancer != nil {
			byClaim[claim.Key()] = o.traffic.evidence(claim.Balancer)
		}
	}
	return byClaim
}

// serveTraffic answers an admin's CLI with the evidence of every load balancer.
func (o *Operator) serveTraffic(w http.ResponseWriter, _ *http.Request) {
	_, resolved, err := o.Cluster()
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	claims := []trafficapi.ClaimEvidence{}
	for claim, evidence := range o.Traffic(resolved.Plan.Claims) {
		claims = append(claims, trafficapi.ClaimEvidence{Claim: claim, Evidence: evidence})
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(claims) // An error means that the client has disconnected.
}

// shareTraffic publishes this replica's reports for the other replicas once a second, until the context ends.
func (o *Operator) shareTraffic(ctx context.Context) {
	const expireEvery = 10 // batches
	for batches := 1; wait.For(ctx, time.Second); batches++ {
		if batches%expireEvery == 0 {
			o.traffic.expire()
		}
		edition, err := feed.EncodeEntries(map[string]trafficBatch{batchKey: o.traffic.takeBatch()})
		if err != nil {
			o.Logger.Error("cannot encode the proxies' traffic for the other replicas", "error", err)
			continue
		}
		o.server.Publish(topicTraffic, edition, 0) // Traffic comes from no snapshot of the cluster, so it has no revision.
	}
}

// followTraffic receives another replica's traffic reports until the context ends. A batch that is missed is not sent again.
func (o *Operator) followTraffic(ctx context.Context, address string) {
	var lastStamp int64
	for {
		err := feed.NewReceiver(feed.ReceiverOptions{
			Logger: slog.New(slog.DiscardHandler),
			Source: func() (feed.Source, error) {
				shared := o.credentials.Load()
				token := slices.Concat(shared.replicaToken, secret.Bytes(trafficTokenSuffix))
				return feed.Source{Address: address, CA: shared.roots, Token: token}, nil
			},
			Apply: func(edition *feed.Edition) error {
				batches, err := feed.DecodeEntries[trafficBatch](edition, "")
				// A new session begins with the current batch, which the last session may have delivered.
				if batch := batches[batchKey]; err == nil && batch.Stamp != lastStamp {
					lastStamp = batch.Stamp
					o.traffic.addRelayed(batch)
				}
				return err
			},
		}).RunOnce(ctx)
		o.Logger.Debug("lost another replica's traffic reports", "address", address, "error", err)
		if !wait.For(ctx, time.Second) {
			return
		}
	}
}
