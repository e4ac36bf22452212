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

// This file compares the wanted resources with those found in the project, and lists the writes, called steps. The mark
// is the description that proves that Berth created a resource. A member is an endpoint in a network endpoint group.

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

// maxEndpointsPerCall is how many endpoints Google attaches or detaches in one call.
const maxEndpointsPerCall = 500

// step is one write.
type step struct {
	verb verb
	ref  ref
	body json.Marshaler
	// after lists the other resources whose earlier steps must have succeeded.
	after []ref
	// replacements are the members that take over from the members that this step detaches.
	replacements []member
}

// plan lists the writes that turn the found resources into the wanted ones. It fails if a wanted name is taken by a
// resource that lacks the mark. It does no I/O.
func plan(want, found inventory, mark string) ([]step, error) {
	var steps, detaches []step
	for _, wanted := range want.ordered() {
		have := found[wanted.ref]
		if have != nil && have.description != mark {
			return nil, fault.New(remoteapi.ReasonConflict,
				"%s exists in Google Cloud, but its description does not mark it as this load balancer's", wanted.ref).
				WithRemedy("delete it, or set its description to %q", mark)
		}
		missing := slices.DeleteFunc(wanted.dependencies(), func(used ref) bool { return found[used] != nil })
		objectSteps := []step{{verb: insert, body: wanted.body}}
		if have != nil {
			objectSteps = updateSteps(wanted.body, have.body)
		} else {
			have = new(object)
		}
		for _, each := range objectSteps {
			each.ref = wanted.ref
			each.after = missing
			steps = append(steps, each)
		}
		joining := without(wanted.members, have.members)
		leaving := without(have.members, wanted.members)
		// New members are normally attached first. Members are detached first only as far as the group's limit
		// requires.
		detachFirst := min(len(leaving), max(0, len(have.members)+len(joining)-maxMembers))
		steps = slices.Concat(steps, memberSteps(detach, wanted.ref, leaving[:detachFirst], nil),
			memberSteps(attach, wanted.ref, joining, nil))
		detaches = append(detaches, memberSteps(detach, wanted.ref, leaving[detachFirst:], wanted.members)...)
	}
	// Detach old members right after the backend services, without waiting for URL maps or certificates. The address
	// of a deleted pod may soon belong to another pod.
	afterServices := countStepsThrough(steps, services)
	return slices.Concat(steps[:afterServices], detaches, steps[afterServices:], deletionSteps(want, found, mark)), nil
}

// countStepsThrough counts the leading steps that create or update resources of the kinds up to and including lastKind,
// in the order of creation.
func countStepsThrough(steps []step, lastKind kind) int {
	order := kinds()
	for i, s := range steps {
		if s.verb == remove || slices.Index(order, s.ref.kind()) > slices.Index(order, lastKind) {
			return i
		}
	}
	return len(steps)
}

// deletionSteps returns the steps that delete the found resources that have the mark and are not wanted. A resource is
// deleted after the resources that refer to it.
func deletionSteps(want, found inventory, mark string) (steps []step) {
	users := map[ref][]ref{}
	for _, have := range found {
		for _, used := range have.dependencies() {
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

// without returns a copy of a list of members, less the excluded ones.
func without(members, excluded []member) []member {
	return slices.DeleteFunc(slices.Clone(members), sets.New(excluded...).Has)
}

// memberSteps returns the steps that attach or detach members, in batches. Only the first batch waits for the
// replacements.
func memberSteps(v verb, group ref, members, replacements []member) (steps []step) {
	for chunk := range slices.Chunk(members, maxEndpointsPerCall) {
		var endpoints []*compute.NetworkEndpoint
		for _, each := range chunk {
			endpoints = append(endpoints, &compute.NetworkEndpoint{Instance: each.instance, IpAddress: each.address, Port: each.port})
		}
		s := step{
			verb:         v,
			ref:          group,
			replacements: replacements,
			body:         &compute.NetworkEndpointGroupsAttachEndpointsRequest{NetworkEndpoints: endpoints},
		}
		if v == detach {
			s.body = &compute.NetworkEndpointGroupsDetachEndpointsRequest{NetworkEndpoints: endpoints}
		}
		steps = append(steps, s)
		replacements = nil
	}
	return steps
}

// updateSteps returns the steps that make an existing resource match the wanted one. It returns none for addresses,
// groups and certificates: those cannot be updated, and a change gives them a new name.
func updateSteps(wanted, found json.Marshaler) (steps []step) {
	addIf := func(differs bool, v verb, body json.Marshaler) {
		if differs {
			steps = append(steps, step{verb: v, body: body})
		}
	}
	// Google accepts an update only with the resource's current fingerprint, which guards against concurrent changes.
	switch want := wanted.(type) {
	case *compute.HealthCheck:
		addIf(!hasWantedFields(found, want), update, want)
	case *compute.BackendService:
		have := *found.(*compute.BackendService)
		next := *want
		have.Backends = slices.SortedFunc(slices.Values(have.Backends), func(x, y *compute.Backend) int {
			return bytes.Compare([]byte(x.Group), []byte(y.Group))
		})
		next.Fingerprint = have.Fingerprint
		addIf(!hasWantedFields(&have, want), update, &next)
	case *compute.SslPolicy:
		next := *want
		next.Fingerprint = found.(*compute.SslPolicy).Fingerprint
		addIf(!hasWantedFields(found, want), update, &next)
	case *compute.UrlMap:
		// Any field that a person adds to a URL map can change routing, so the maps must be equal apart from Google's
		// metadata.
		have := *found.(*compute.UrlMap)
		next := *want
		next.Fingerprint = have.Fingerprint
		have.Id = 0
		have.Kind = ""
		have.SelfLink = ""
		have.CreationTimestamp = ""
		addIf(!bytes.Equal(encode(&have), encode(&next)), update, &next)
	case *compute.TargetHttpProxy:
		addIf(found.(*compute.TargetHttpProxy).UrlMap != want.UrlMap, setURLMap, &compute.UrlMapReference{UrlMap: want.UrlMap})
	case *compute.TargetHttpsProxy:
		have := found.(*compute.TargetHttpsProxy)
		addIf(have.UrlMap != want.UrlMap, setURLMap, &compute.UrlMapReference{UrlMap: want.UrlMap})
		addIf(have.SslPolicy != want.SslPolicy, setPolicy, &compute.SslPolicyReference{SslPolicy: want.SslPolicy})
		addIf(!slices.Equal(have.SslCertificates, want.SslCertificates), setCertificates,
			&compute.TargetHttpsProxiesSetSslCertificatesRequest{SslCertificates: want.SslCertificates})
	case *compute.ForwardingRule:
		// Only a forwarding rule's target can be updated, and only to a proxy of the same kind.
		have := *found.(*compute.ForwardingRule)
		target := have.Target
		have.Target = want.Target
		recreate := !hasWantedFields(&have, want) || path.Dir(target) != path.Dir(want.Target)
		addIf(recreate, remove, nil)
		addIf(recreate, insert, want)
		addIf(!recreate && target != want.Target, setTarget, &compute.TargetReference{Target: want.Target})
	}
	return steps
}

// hasWantedFields reports whether the found resource has the same value in every field that the wanted resource sets.
// Other fields are ignored, since Google fills in defaults. A missing field matches false or an empty list, since
// Google omits those values.
func hasWantedFields(found, wanted json.Marshaler) bool {
	var have, want any
	return json.Unmarshal(encode(found), &have) == nil && json.Unmarshal(encode(wanted), &want) == nil &&
		hasWantedValue(have, want)
}

func hasWantedValue(have, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := have.(map[string]any)
		for name, value := range want {
			if !hasWantedValue(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := have.([]any)
		return slices.EqualFunc(items, want, hasWantedValue)
	default:
		return have == want || have == nil && want == false
	}
}
