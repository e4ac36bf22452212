package operator

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/operator/routehealth"
	"github.com/berth-lb/berth/internal/routing"
)

// This file tells the owner of an Ingress or a Gateway API route, by an event, when its traffic fails and when it
// recovers. It runs beside the reconciles, and writes nothing while the health of the routes stays the same.

const (
	reasonRouteFailing   = "RouteFailing"
	reasonRouteRecovered = "RouteRecovered"

	judgeInterval = 2500 * time.Millisecond
	// failingFor is how long an object must fail before it gets an event, so that a restart of its only pod causes none.
	failingFor = 5 * time.Second
	// recoveredFor is how long it must work again. It is longer, so that a route that keeps failing causes few events.
	recoveredFor = 30 * time.Second
	// maxEventsPerRound keeps an outage of thousands of routes from flooding the API server.
	maxEventsPerRound = 50
)

// failingObjects remembers the objects whose traffic has failed lately, by object.
type failingObjects map[objectref.Ref]*failingObject

type failingObject struct {
	firstSeen, lastSeen time.Time
	// toldReason is the reason of the cause in the last event. It is empty until the object has had an event.
	toldReason string
}

// routeEvent is an event to write.
type routeEvent struct {
	object          objectref.Ref
	reason, message string
}

// update takes the cause for each object that fails now, and returns the events that are due. isWorking reports whether
// there is evidence that an object works.
func (f failingObjects) update(causes map[objectref.Ref]*fault.Fault, isWorking func(objectref.Ref) bool, now time.Time) []routeEvent {
	var events []routeEvent
	for _, object := range slices.SortedFunc(maps.Keys(causes), objectref.Compare) {
		if f[object] == nil {
			f[object] = &failingObject{firstSeen: now}
		}
		state, cause := f[object], causes[object]
		state.lastSeen = now
		// A new cause is told only some time after the last one, in case the causes alternate.
		delay := failingFor
		if state.toldReason != "" {
			delay = recoveredFor
		}
		if now.Sub(state.firstSeen) >= delay && cause.Reason != state.toldReason && len(events) < maxEventsPerRound {
			state.toldReason, state.firstSeen = cause.Reason, now
			events = append(events, routeEvent{object, reasonRouteFailing, cause.Message()})
		}
	}
	for object, state := range f {
		switch {
		case causes[object] != nil:
		case state.toldReason == "":
			delete(f, object)
		case now.Sub(state.lastSeen) >= recoveredFor && len(events) < maxEventsPerRound:
			delete(f, object)
			if isWorking(object) {
				events = append(events, routeEvent{object, reasonRouteRecovered, "its routes work again"})
			}
		}
	}
	return events
}

// judgedObjects has what package routehealth says of each Ingress and Gateway API route.
type judgedObjects struct {
	// causes has the cause of the first failing route of each object that has one.
	causes map[objectref.Ref]*fault.Fault
	// working has the objects that have a healthy route.
	working map[objectref.Ref]bool
}

// judgeObjects judges every route of the cluster. It keeps each claim's parsed certificates in the map for the next call.
func (o *Operator) judgeObjects(v *view, caches map[types.NamespacedName]*routehealth.CertificateCache) judgedObjects {
	judged := judgedObjects{causes: map[objectref.Ref]*fault.Fault{}, working: map[objectref.Ref]bool{}}
	maps.DeleteFunc(caches, func(claim types.NamespacedName, _ *routehealth.CertificateCache) bool {
		return v.Routes.Tables[claim] == nil
	})
	firstFailing := map[objectref.Ref]string{}
	for claim, evidence := range o.Traffic(v.Plan.Claims) {
		table := v.Routes.Tables[claim]
		if table == nil {
			continue
		}
		caches[claim] = cmp.Or(caches[claim], &routehealth.CertificateCache{})
		judge := routehealth.NewJudge(table, evidence, time.Now(), caches[claim])
		for name, route := range table.Routes {
			result := judge.Route(name)
			if result.Health == routehealth.Healthy {
				judged.working[route.Source] = true
			}
			// A closed route has an event for its fault. A Service with no pods may be meant that way, until a request fails.
			isNews := result.IsObserved || !route.IsClosed() && judge.HasFailedLately(name)
			earlier, hasEarlier := firstFailing[route.Source]
			if result.Health == routehealth.Down && isNews && (!hasEarlier || name < earlier) {
				firstFailing[route.Source] = name
				judged.causes[route.Source] = fault.New(result.Cause.Reason, "%s: %w", describeFailing(route), result.Cause)
			}
		}
	}
	return judged
}

// describeFailing says in an event which traffic fails. A TCP route has neither a host nor a path to name.
func describeFailing(route routing.Route) string {
	if route.Host == "" && route.Path.Value == "" {
		return "its traffic fails"
	}
	return "requests for " + route.Title() + " fail"
}

// emitRouteEvents writes the events on failing and recovered routes, until the context ends. Only the leader runs it.
func (o *Operator) emitRouteEvents(ctx context.Context) {
	failing := failingObjects{}
	caches := map[types.NamespacedName]*routehealth.CertificateCache{}
	for wait.For(ctx, judgeInterval) {
		if o.syncedCache.Load() == nil {
			continue
		}
		v := o.view.Load()
		judged := o.judgeObjects(v, caches)
		for _, event := range failing.update(judged.causes, func(object objectref.Ref) bool { return judged.working[object] }, time.Now()) {
			eventType := corev1.EventTypeWarning
			if event.reason == reasonRouteRecovered {
				eventType = corev1.EventTypeNormal
			}
			if about := v.findRouteSource(event.object); about != nil {
				bounded, cancel := context.WithTimeout(ctx, judgeInterval)
				writeEvent(bounded, o.api, o.Logger, about, eventType, event.reason, event.message)
				cancel()
			}
		}
	}
}

// findRouteSource returns the object that a route came from, or nil if it is gone.
func (v *view) findRouteSource(ref objectref.Ref) client.Object {
	switch ref.Kind {
	case objectref.Ingress:
		return findObject(v.Ingresses, ref)
	case objectref.HTTPRoute:
		return findObject(v.GatewayAPI.HTTPRoutes, ref)
	case objectref.GRPCRoute:
		return findObject(v.GatewayAPI.GRPCRoutes, ref)
	case objectref.TLSRoute:
		return findObject(v.GatewayAPI.TLSRoutes, ref)
	case objectref.TCPRoute:
		return findObject(v.GatewayAPI.TCPRoutes, ref)
	case objectref.UDPRoute:
		return findObject(v.GatewayAPI.UDPRoutes, ref)
	case objectref.Claim:
		return findObject(v.Claims, ref)
	}
	return nil
}

func findObject[P client.Object](objects []P, ref objectref.Ref) client.Object {
	for _, object := range objects {
		if object.GetNamespace() == ref.Namespace && object.GetName() == ref.Name {
			return object
		}
	}
	return nil
}
