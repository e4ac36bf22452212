package gcp

import (
	"context"
	"encoding/json"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

const (
	// A wait for an operation holds its request for up to two minutes.
	callTimeout, waitTimeout, operationTimeout = time.Minute, 150 * time.Second, 15 * time.Minute
	// Longer trouble is for the caller's back-off.
	tries = 3
)

// call bounds a request, and repeats it after a failure that may pass at once.
func (d *Driver) call(ctx context.Context, doing string, timeout time.Duration, send func(context.Context) error) error {
	for try := 1; ; try++ {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		err := send(bounded)
		if cancel(); err == nil {
			return nil
		}
		if failed := classify(doing, err); failed.next != resend || try == tries || !d.pause(ctx, time.Duration(try)*400*time.Millisecond) {
			return failed
		}
	}
}

// read has Google pick an owner's names, so that a large project costs no memory.
// It reads the members only of wanted groups. With an error, it returns what it has.
func (d *Driver) read(ctx context.Context, prefix string, want inventory) (inventory, error) {
	found := inventory{}
	for _, k := range kinds() {
		err := d.call(ctx, "list the "+string(k)+" of project "+d.settings.Project, callTimeout, func(ctx context.Context) error {
			return d.list(ctx, k, "name eq "+prefix+".*", func(link, description string, body json.Marshaler) {
				found[refOf(link)] = &object{ref: refOf(link), description: description, body: body}
			})
		})
		if err != nil {
			return found, err
		}
	}
	links := map[string]string{}
	for _, have := range found.ordered() {
		switch body := have.body.(type) {
		case *compute.Address:
			links[canonical(body.Address)] = body.SelfLink
		case *compute.ForwardingRule: // It is given an address's URL, and shows the number.
			body.IPAddress = links[canonical(body.IPAddress)]
		case *compute.NetworkEndpointGroup:
			if want[have.ref] != nil {
				var err error
				if have.members, _, err = d.members(ctx, have.ref, "SKIP"); err != nil {
					return found, err
				}
			}
		}
	}
	return found, nil
}

func canonical(text string) string {
	if network, err := netip.ParsePrefix(text); err == nil {
		return network.Addr().String()
	}
	if address, err := netip.ParseAddr(text); err == nil {
		return address.String()
	}
	return text
}

func (d *Driver) list(ctx context.Context, k kind, filter string, add func(link, description string, body json.Marshaler)) error {
	project := d.settings.Project
	switch k {
	case addresses:
		return d.api.GlobalAddresses.List(project).Filter(filter).Pages(ctx, func(page *compute.AddressList) error {
			return eachListed(page, page.Items, func(o *compute.Address) { add(o.SelfLink, o.Description, o) })
		})
	case checks:
		return d.api.HealthChecks.List(project).Filter(filter).Pages(ctx, func(page *compute.HealthCheckList) error {
			return eachListed(page, page.Items, func(o *compute.HealthCheck) { add(o.SelfLink, o.Description, o) })
		})
	case groups:
		return d.api.NetworkEndpointGroups.AggregatedList(project).Filter(filter).Pages(ctx, func(page *compute.NetworkEndpointGroupAggregatedList) error {
			for scope, list := range page.Items {
				for _, o := range list.NetworkEndpointGroups {
					if path.Dir(scope) == "zones" {
						add(o.SelfLink, o.Description, o)
					}
				}
			}
			return checkComplete(page)
		})
	case services:
		return d.api.BackendServices.List(project).Filter(filter).Pages(ctx, func(page *compute.BackendServiceList) error {
			return eachListed(page, page.Items, func(o *compute.BackendService) { add(o.SelfLink, o.Description, o) })
		})
	case urlMaps:
		return d.api.UrlMaps.List(project).Filter(filter).Pages(ctx, func(page *compute.UrlMapList) error {
			return eachListed(page, page.Items, func(o *compute.UrlMap) { add(o.SelfLink, o.Description, o) })
		})
	case policies:
		return d.api.SslPolicies.List(project).Filter(filter).Pages(ctx, func(page *compute.SslPoliciesList) error {
			return eachListed(page, page.Items, func(o *compute.SslPolicy) { add(o.SelfLink, o.Description, o) })
		})
	case certificates:
		return d.api.SslCertificates.List(project).Filter(filter).Pages(ctx, func(page *compute.SslCertificateList) error {
			return eachListed(page, page.Items, func(o *compute.SslCertificate) { add(o.SelfLink, o.Description, nil) })
		})
	case httpProxies:
		return d.api.TargetHttpProxies.List(project).Filter(filter).Pages(ctx, func(page *compute.TargetHttpProxyList) error {
			return eachListed(page, page.Items, func(o *compute.TargetHttpProxy) { add(o.SelfLink, o.Description, o) })
		})
	case httpsProxies:
		return d.api.TargetHttpsProxies.List(project).Filter(filter).Pages(ctx, func(page *compute.TargetHttpsProxyList) error {
			return eachListed(page, page.Items, func(o *compute.TargetHttpsProxy) { add(o.SelfLink, o.Description, o) })
		})
	default:
		return d.api.GlobalForwardingRules.List(project).Filter(filter).Pages(ctx, func(page *compute.ForwardingRuleList) error {
			return eachListed(page, page.Items, func(o *compute.ForwardingRule) { add(o.SelfLink, o.Description, o) })
		})
	}
}

// eachListed visits the items of a page, and fails if the page may lack some.
func eachListed[T any](page json.Marshaler, items []T, visit func(T)) error {
	for _, item := range items {
		visit(item)
	}
	return checkComplete(page)
}

// checkComplete refuses a reply that is not one of Google's lists, or that leaves out what Google could not reach.
// Remove takes an empty list as proof that nothing is served any more.
func checkComplete(page json.Marshaler) error {
	// Every kind of list has these fields, but the client gives each kind its own types.
	var header struct {
		Kind         string
		Warning      struct{ Code string }
		Unreachables []string
	}
	text, err := json.Marshal(page)
	if err != nil || json.Unmarshal(text, &header) != nil {
		return errIncompleteList
	}
	partial := len(header.Unreachables) > 0 || header.Warning.Code == "PARTIAL_SUCCESS" || header.Warning.Code == "UNREACHABLE"
	if partial || !strings.HasPrefix(header.Kind, "compute#") {
		return errIncompleteList
	}
	return nil
}

// members lists a group's endpoints and, if health is SHOW, the healthy ones.
func (d *Driver) members(ctx context.Context, group ref, health string) (all, healthy []member, err error) {
	err = d.call(ctx, "list the endpoints of "+string(group), callTimeout, func(ctx context.Context) error {
		all, healthy = nil, nil
		request := &compute.NetworkEndpointGroupsListEndpointsRequest{HealthStatus: health}
		return d.api.NetworkEndpointGroups.ListNetworkEndpoints(d.settings.Project, group.zone(), group.name(), request).Pages(ctx, func(page *compute.NetworkEndpointGroupsListNetworkEndpoints) error {
			for _, item := range page.Items {
				endpoint := item.NetworkEndpoint
				if endpoint == nil {
					continue
				}
				_, instance := path.Split(endpoint.Instance) // It may be a URL.
				all = append(all, member{instance, endpoint.IpAddress, endpoint.Port})
				if slices.ContainsFunc(item.Healths, func(state *compute.HealthStatusForNetworkEndpoint) bool { return state.HealthState == "HEALTHY" }) {
					healthy = append(healthy, all[len(all)-1])
				}
			}
			return nil
		})
	})
	return all, healthy, err
}

func (d *Driver) address(ctx context.Context, at ref) (address netip.Addr, err error) {
	err = d.call(ctx, "read "+string(at), callTimeout, func(ctx context.Context) error {
		found, err := d.api.GlobalAddresses.Get(d.settings.Project, at.name()).Context(ctx).Do()
		if err == nil {
			address, _ = netip.ParseAddr(found.Address) // It has none while it is being reserved.
		}
		return err
	})
	if err == nil && !address.IsValid() {
		return address, fail(reread, "read "+string(at), fault.New(remoteapi.ReasonBusy, "it is still being reserved").WithRemedy("wait for it"))
	}
	return address, err
}
