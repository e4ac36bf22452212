package contract

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/capability"
)

// use is what a table asks of a feature. Without the feature, its hosts and listeners must be closed.
type use struct {
	hosts []string
	// target is the path to ask the hosts for, if not /.
	target    string
	listeners []uint16
	works     check
	// instead, if set, is what a provider without the feature does in place of closing anything.
	instead check
	// always, if set, is the most that a provider without the feature still serves.
	always check
}

func featureClauses() []clause {
	uses := map[capability.Feature]func(*site) use{
		capability.Passthrough:          passthrough,
		capability.ProxyProtocolIn:      proxyProtocolIn,
		capability.ProxyProtocolToHTTP:  proxyProtocolToHTTP,
		capability.ProxyProtocol1Stream: func(s *site) use { return proxyProtocolToTCP(s, 1) },
		capability.ProxyProtocol2Stream: func(s *site) use { return proxyProtocolToTCP(s, 2) },
		capability.BackendTLS:           backendTLS,
		capability.ExternalName:         externalName,
		capability.LeastRequests:        leastRequests,
		capability.HashClient:           hashClient,
		capability.HashRequest:          hashRequest,
		capability.StreamBalance:        streamBalance,
		capability.HealthCheckHTTP:      healthCheckHTTP,
		capability.HealthCheckStream:    healthCheckStream,
		capability.LongPaths:            longPaths,
		capability.LongHeaders:          longHeaders,
		capability.RedirectKeepsGET:     redirectKeepsGET,
		capability.LastResortOnFailure:  lastResortOnFailure,
		capability.TCPListeners:         tcpListeners,
		capability.UDPListeners:         udpListeners,
		capability.HTTP2Backends:        http2Backends,
		capability.SourceRanges:         sourceRanges,
		capability.ReplacePrefix:        closing("rewrite.test", "/api", replacePrefix),
		capability.Weights:              closing("weights.test", "/", weights),
		capability.IdleTimeouts:         closing("idle.test", "/silent", idleTimeout),
		capability.RedirectPort:         closing("high.test", "/", redirectPort),
		capability.AnyText:              anyText,
		capability.TrustedProxies:       trustedProxies,
		capability.AccessLog:            accessLogOff,
		capability.RetryRefused:         retryRefused,
		capability.ServesWhileAllFail:   servesWhileAllFail,
		capability.DecodedPaths:         decodedPaths,
		capability.OneLabelWildcards:    oneLabelWildcards,
		capability.AnyPortInHost:        anyPortInHost,
		capability.ForwardedHeaders:     forwardedHeaders,
	}
	maps.Copy(uses, annotationUses())
	maps.Copy(uses, gatewayUses())
	var clauses []clause
	for _, feature := range capability.Features() {
		clauses = append(clauses, clause{string(feature), func(s *site) check {
			if uses[feature] == nil {
				return func(t *testing.T) { t.Errorf("the suite has no check of %q; add one to featureClauses", feature) }
			}
			asked := uses[feature](s)
			for _, host := range asked.hosts {
				s.route(host, "/neighbour")
			}
			if !s.provider.Has(feature) && asked.instead != nil {
				return asked.instead
			}
			if !s.provider.Has(feature) {
				return func(t *testing.T) {
					if s.refuses(t, feature, asked); asked.always != nil {
						asked.always(t)
					}
				}
			}
			return func(t *testing.T) {
				for _, refusal := range s.refusals {
					if strings.Contains(refusal.Message(), "no "+string(feature)+";") {
						t.Errorf("a declared feature is refused: %s", refusal.Message)
					}
				}
				asked.works(t)
			}
		}})
	}
	return clauses
}

// closing is a check whose route on a host is closed without the feature.
func closing(host, target string, prepare func(*site) check) func(*site) use {
	return func(s *site) use { return use{hosts: []string{host}, target: target, works: prepare(s)} }
}

func (s *site) refuses(t *testing.T, feature capability.Feature, asked use) {
	told := func(source objectref.Ref, subject string) {
		t.Helper()
		// A provider that has no such listeners says that, and not what else it lacks.
		feature := feature
		if source.IsZero() && feature != capability.ProxyProtocolIn && feature != capability.UDPListeners && !s.provider.Has(capability.TCPListeners) {
			feature = capability.TCPListeners
		}
		if !slices.ContainsFunc(s.refusals, func(refusal fault.Fault) bool {
			_, remedy, named := strings.Cut(refusal.Message(), string(feature))
			return refusal.Object == source && strings.Contains(refusal.Message(), subject) && named &&
				slices.ContainsFunc(capability.All(), func(other capability.Provider) bool {
					return other.Has(feature) && strings.Contains(remedy, other.Name)
				})
		}) {
			t.Errorf("no refusal of %s names %q and a provider that has it: %v", subject, feature, s.refusals)
		}
	}
	for _, host := range asked.hosts {
		told(sourceOf(host), host)
		s.expect(t, http.StatusServiceUnavailable, request{host: host, target: asked.target, secure: true, from: insider})
		s.served(t, request{host: host, target: "/neighbour"})
	}
	for _, listener := range s.draft.Listeners {
		if listener.Protocol != routing.UDP && slices.Contains(asked.listeners, listener.Port) {
			told(objectref.Ref{}, listener.Name)
			s.turnedAway(t, listener.Port)
		} else if feature == capability.UDPListeners && slices.Contains(asked.listeners, listener.Port) {
			told(objectref.Ref{}, listener.Name)
		}
	}
}
