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
	// waitTimeout is longer than callTimeout because Google takes up to two minutes to answer a wait for an operation.
	callTimeout, waitTimeout, operationTimeout = time.Minute, 150 * time.Second, 15 * time.Minute
	// maxTries is small because the caller's backoff handles longer outages.
	maxTries = 3
)

// call runs send with a timeout, and tries again after a failure that may clear at once. Any error is a *failure.
func (d *Driver) call(ctx context.Context, action string, timeout time.Duration, send func(context.Context) error) error {
	for try := 1; ; try++ {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		err := send(bounded)
		cancel()
		if err == nil {
			return nil
		}
		failed := classify(action, err)
		if failed.reaction != resend || try == maxTries || !d.pause(ctx, time.Duration(try)*400*time.Millisecond) {
			return failed
		}
	}
}

// read lists the resources whose names start with the prefix. Google does the filtering, so a large project costs no
// extra memory. It reads the endpoints only of the wanted network endpoint groups. On an error, it also returns what it
// has found so far.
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
			links[canonicalIP(body.Address)] = body.SelfLink
		case *compute.ForwardingRule:
			// Berth sends the address's URL, but Google returns the IP address. Convert it back for comparison.
			body.IPAddress = links[canonicalIP(body.IPAddress)]
		case *compute.NetworkEndpointGroup:
			if want[have.ref] != nil {
				var err error
				have.members, _, err = d.listMembers(ctx, have.ref, "SKIP")
				if err != nil {
					return found, err
				}
			}
		}
	}
	return found, nil
}

// canonicalIP returns the standard form of an IP address, without any prefix length. Other text is returned unchanged.
func canonicalIP(text string) string {
	if network, err := netip.ParsePrefix(text); err == nil {
		return network.Addr().String()
	}
	if address, err := netip.ParseAddr(text); err == nil {
		return address.String()
	}
	return text
}

// list calls add for each resource of one kind that matches the filter.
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
		call := d.api.NetworkEndpointGroups.AggregatedList(project).Filter(filter)
		return call.Pages(ctx, func(page *compute.NetworkEndpointGroupAggregatedList) error {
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

// eachListed visits the items of a page, and fails if the page may be incomplete.
func eachListed[T any](page json.Marshaler, items []T, visit func(T)) error {
	for _, item := range items {
		visit(item)
	}
	return checkComplete(page)
}

// checkComplete returns an error if a reply is not one of Google's lists, or omits resources that Google could not
// reach. The check matters because Remove takes an empty list as proof that everything is deleted.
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

// listMembers returns the endpoints of a network endpoint group. health is the API's "SHOW" or "SKIP". With "SHOW",
// listMembers also returns the healthy endpoints.
func (d *Driver) listMembers(ctx context.Context, group ref, health string) (all, healthy []member, err error) {
	err = d.call(ctx, "list the endpoints of "+string(group), callTimeout, func(ctx context.Context) error {
		all, healthy = nil, nil
		request := &compute.NetworkEndpointGroupsListEndpointsRequest{HealthStatus: health}
		call := d.api.NetworkEndpointGroups.ListNetworkEndpoints(d.settings.Project, group.zone(), group.name(), request)
		return call.Pages(ctx, func(page *compute.NetworkEndpointGroupsListNetworkEndpoints) error {
			for _, item := range page.Items {
				endpoint := item.NetworkEndpoint
				if endpoint == nil {
					continue
				}
				_, instance := path.Split(endpoint.Instance) // Google may return the instance as a URL.
				all = append(all, member{instance, endpoint.IpAddress, endpoint.Port})
				isHealthy := func(state *compute.HealthStatusForNetworkEndpoint) bool { return state.HealthState == "HEALTHY" }
				if slices.ContainsFunc(item.Healths, isHealthy) {
					healthy = append(healthy, all[len(all)-1])
				}
			}
			return nil
		})
	})
	return all, healthy, err
}

// readAddress returns the IP address of an address resource. It fails if Google is still reserving the address.
func (d *Driver) readAddress(ctx context.Context, at ref) (address netip.Addr, err error) {
	err = d.call(ctx, "read "+string(at), callTimeout, func(ctx context.Context) error {
		found, err := d.api.GlobalAddresses.Get(d.settings.Project, at.name()).Context(ctx).Do()
		if err == nil {
			address, _ = netip.ParseAddr(found.Address) // The address is empty while Google reserves it.
		}
		return err
	})
	if err == nil && !address.IsValid() {
		return address, newFailure(replan, "read "+string(at), fault.New(remoteapi.ReasonBusy, "it is still being reserved").
			WithRemedy("Berth will try again"))
	}
	return address, err
}
