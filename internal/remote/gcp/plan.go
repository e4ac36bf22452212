package gcp

import (
	"bytes"
	"encoding/json"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// verb is a method's name in the API.
type verb string

const (
	insert          verb = "insert"
	update          verb = "update"
	remove          verb = "delete"
	attach          verb = "attachNetworkEndpoints"
	detach          verb = "detachNetworkEndpoints"
	setURLMap       verb = "setUrlMap"
	setCertificates verb = "setSslCertificates"
	setPolicy       verb = "setSslPolicy"
	setTarget       verb = "setTarget"
)

const batch = 500

// step is one write.
type step struct {
	verb verb
	ref  ref
	body json.Marshaler
	// after lists the objects whose earlier steps must have succeeded, beside its own.
	after []ref
	// heirs are the members that take over from those that the step detaches.
	heirs []member
}

// plan lists the writes that lead from what is found to what is wanted. It is pure.
func plan(want, found inventory, mark string) ([]step, error) {
	var steps, detaches []step
	for _, wanted := range want.ordered() {
		have := found[wanted.ref]
		if have != nil && have.description != mark {
			return nil, fault.New(remoteapi.ReasonConflict, "%s exists in Google Cloud, but its description does not mark it as this load balancer's", wanted.ref).
				WithRemedy("delete it, or set its description to %q", mark)
		}
		missing := slices.DeleteFunc(wanted.uses(), func(used ref) bool { return found[used] != nil })
		own := []step{{verb: insert, body: wanted.body}}
		if have != nil {
			own = repairs(wanted.body, have.body)
		} else {
			have = new(object)
		}
		for _, each := range own {
			each.ref, each.after = wanted.ref, missing
			steps = append(steps, each)
		}
		joining, leaving := without(wanted.members, have.members), without(have.members, wanted.members)
		// Only a full group loses members before it gains others.
		room := min(len(leaving), max(0, len(have.members)+len(joining)-maxMembers))
		steps = slices.Concat(steps, moves(detach, wanted.ref, leaving[:room], nil), moves(attach, wanted.ref, joining, nil))
		detaches = append(detaches, moves(detach, wanted.ref, leaving[room:], wanted.members)...)
	}
	// A pod's old address may soon be another's, so this waits for no URL map or certificate.
	late := past(steps, services)
	return slices.Concat(steps[:late], detaches, steps[late:], removals(want, found, mark)), nil
}

// past counts the leading steps that make or mend the kinds up to last.
func past(steps []step, last kind) int {
	order := kinds()
	for i, s := range steps {
		if s.verb == remove || slices.Index(order, s.ref.kind()) > slices.Index(order, last) {
			return i
		}
	}
	return len(steps)
}

func removals(want, found inventory, mark string) (steps []step) {
	users := map[ref][]ref{}
	for _, have := range found {
		for _, used := range have.uses() {
			users[used] = append(users[used], have.ref)
		}
	}
	for _, have := range slices.Backward(found.ordered()) {
		if want[have.ref] == nil && have.description == mark {
			steps = append(steps, step{verb: remove, ref: have.ref, after: users[have.ref]})
		}
	}
	return steps
}

func without(all, others []member) []member {
	return slices.DeleteFunc(slices.Clone(all), sets.New(others...).Has)
}

func moves(v verb, group ref, members, heirs []member) (steps []step) {
	for some := range slices.Chunk(members, batch) {
		var endpoints []*compute.NetworkEndpoint
		for _, each := range some {
			endpoints = append(endpoints, &compute.NetworkEndpoint{Instance: each.instance, IpAddress: each.address, Port: each.port})
		}
		s := step{verb: v, ref: group, heirs: heirs, body: &compute.NetworkEndpointGroupsAttachEndpointsRequest{NetworkEndpoints: endpoints}}
		if v == detach {
			s.body = &compute.NetworkEndpointGroupsDetachEndpointsRequest{NetworkEndpoints: endpoints}
		}
		steps, heirs = append(steps, s), nil
	}
	return steps
}

// repairs mends an object that exists. Addresses, groups and certificates cannot change, and their names say what they are.
func repairs(wanted, found json.Marshaler) (steps []step) {
	when := func(differs bool, v verb, body json.Marshaler) {
		if differs {
			steps = append(steps, step{verb: v, body: body})
		}
	}
	switch want := wanted.(type) {
	case *compute.HealthCheck:
		when(!covers(found, want), update, want)
	case *compute.BackendService:
		have, next := *found.(*compute.BackendService), *want
		have.Backends = slices.SortedFunc(slices.Values(have.Backends), func(x, y *compute.Backend) int { return bytes.Compare([]byte(x.Group), []byte(y.Group)) })
		next.Fingerprint = have.Fingerprint
		when(!covers(&have, want), update, &next)
	case *compute.SslPolicy:
		next := *want
		next.Fingerprint = found.(*compute.SslPolicy).Fingerprint
		when(!covers(found, want), update, &next)
	case *compute.UrlMap:
		// Anything that was added to a map changes where requests go, so the two must be the same.
		have, next := *found.(*compute.UrlMap), *want
		next.Fingerprint = have.Fingerprint
		have.Id, have.Kind, have.SelfLink, have.CreationTimestamp = 0, "", "", ""
		when(!bytes.Equal(encode(&have), encode(&next)), update, &next)
	case *compute.TargetHttpProxy:
		when(found.(*compute.TargetHttpProxy).UrlMap != want.UrlMap, setURLMap, &compute.UrlMapReference{UrlMap: want.UrlMap})
	case *compute.TargetHttpsProxy:
		have := found.(*compute.TargetHttpsProxy)
		when(have.UrlMap != want.UrlMap, setURLMap, &compute.UrlMapReference{UrlMap: want.UrlMap})
		when(have.SslPolicy != want.SslPolicy, setPolicy, &compute.SslPolicyReference{SslPolicy: want.SslPolicy})
		when(!slices.Equal(have.SslCertificates, want.SslCertificates), setCertificates, &compute.TargetHttpsProxiesSetSslCertificatesRequest{SslCertificates: want.SslCertificates})
	case *compute.ForwardingRule:
		have := *found.(*compute.ForwardingRule)
		target := have.Target
		have.Target = want.Target
		anew := !covers(&have, want) || path.Dir(target) != path.Dir(want.Target)
		when(anew, remove, nil)
		when(anew, insert, want)
		when(!anew && target != want.Target, setTarget, &compute.TargetReference{Target: want.Target})
	}
	return steps
}

// covers says that each field that is wanted has that value. Google fills in others, and leaves out empty ones.
func covers(found, wanted json.Marshaler) bool {
	var have, want any
	return json.Unmarshal(encode(found), &have) == nil && json.Unmarshal(encode(wanted), &want) == nil && coversValue(have, want)
}

func coversValue(have, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := have.(map[string]any)
		for name, value := range want {
			if !coversValue(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := have.([]any)
		return slices.EqualFunc(items, want, coversValue)
	default:
		return have == want || have == nil && want == false
	}
}
