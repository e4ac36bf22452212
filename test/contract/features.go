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
	"github.com/berth-lb/berth/internal/routing/features"
)

// featureUse describes how a table uses one feature. With the feature, works must pass.
// Without it, the hosts and listeners must be closed.
type featureUse struct {
	hosts []string
	// target is the path to ask the hosts for, if not /.
	target    string
	listeners []uint16
	works     check
	// instead replaces the check for closed routes, if set. It checks what a provider without the feature does.
	instead check
	// always is an optional check of what a provider without the feature must still serve.
	always check
}

// featureCases returns one case for each feature. A feature that has no check fails its case.
func featureCases() []testCase {
	uses := map[features.Feature]func(*fixture) featureUse{
		features.Passthrough:          passthrough,
		features.ProxyProtocolIn:      proxyProtocolIn,
		features.ProxyProtocolToHTTP:  proxyProtocolToHTTP,
		features.ProxyProtocol1Stream: func(s *fixture) featureUse { return proxyProtocolToTCP(s, 1) },
		features.ProxyProtocol2Stream: func(s *fixture) featureUse { return proxyProtocolToTCP(s, 2) },
		features.BackendTLS:           backendTLS,
		features.ExternalName:         externalName,
		features.LeastRequests:        leastRequests,
		features.HashClient:           hashClient,
		features.HashRequest:          hashRequest,
		features.StreamBalance:        streamBalance,
		features.HealthCheckHTTP:      healthCheckHTTP,
		features.HealthCheckStream:    healthCheckStream,
		features.LongPaths:            longPaths,
		features.LongHeaders:          longHeaders,
		features.RedirectKeepsGET:     redirectKeepsGET,
		features.LastResortOnFailure:  lastResortOnFailure,
		features.TCPListeners:         tcpListeners,
		features.UDPListeners:         udpListeners,
		features.HTTP2Backends:        http2Backends,
		features.SourceRanges:         sourceRanges,
		features.ReplacePrefix:        closedWithoutFeature("rewrite.test", "/api", replacePrefix),
		features.Weights:              closedWithoutFeature("weights.test", "/", weights),
		features.IdleTimeouts:         closedWithoutFeature("idle.test", "/silent", idleTimeout),
		features.RedirectPort:         closedWithoutFeature("high.test", "/", redirectPort),
		features.UnusualCharacters:    anyText,
		features.TrustedProxies:       trustedProxies,
		features.AccessLog:            accessLogOff,
		features.RetryRefused:         retryRefused,
		features.ServesWhileAllFail:   servesWhileAllFail,
		features.DecodedPaths:         decodedPaths,
		features.OneLabelWildcards:    oneLabelWildcards,
		features.AnyPortInHost:        anyPortInHost,
		features.ForwardedHeaders:     forwardedHeaders,
	}
	maps.Copy(uses, annotationUses())
	maps.Copy(uses, gatewayUses())
	var cases []testCase
	for _, feature := range features.All() {
		cases = append(cases, testCase{string(feature), func(s *fixture) check {
			if uses[feature] == nil {
				return func(t *testing.T) { t.Errorf("the suite has no check of %q; add one to featureCases", feature) }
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
					s.expectRefused(t, feature, asked)
					if asked.always != nil {
						asked.always(t)
					}
				}
			}
			return func(t *testing.T) {
				for _, refusal := range s.refusals {
					if strings.Contains(refusal.Message(), "no "+string(feature)+";") {
						t.Errorf("a declared feature is refused: %s", refusal.Message())
					}
				}
				asked.works(t)
			}
		}})
	}
	return cases
}

// closedWithoutFeature turns a prepare function into a featureUse whose host must be closed if the provider lacks the feature.
func closedWithoutFeature(host, target string, prepare func(*fixture) check) func(*fixture) featureUse {
	return func(s *fixture) featureUse {
		return featureUse{hosts: []string{host}, target: target, works: prepare(s)}
	}
}

// expectRefused checks that the hosts and listeners that use a missing feature are closed.
// Each must have a fault that names the feature and a provider that has it.
func (s *fixture) expectRefused(t *testing.T, feature features.Feature, asked featureUse) {
	told := func(source objectref.Ref, subject string) {
		t.Helper()
		// A provider without TCP listeners reports that first, whatever else the listener needs.
		feature := feature
		if source.IsZero() && feature != features.ProxyProtocolIn && feature != features.UDPListeners && !s.provider.Has(features.TCPListeners) {
			feature = features.TCPListeners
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
			s.expectClosedConnection(t, listener.Port)
		} else if feature == features.UDPListeners && slices.Contains(asked.listeners, listener.Port) {
			told(objectref.Ref{}, listener.Name)
		}
	}
}
