package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// write sends a step, and waits for the end of its operation.
func (d *Driver) write(ctx context.Context, s step) error {
	doing := fmt.Sprintf("change %s (%s)", s.ref, s.verb)
	// With one ID for every try, a write whose reply was lost is not done twice.
	id := uuid.NewString()
	var op *compute.Operation
	err := d.call(ctx, doing, callTimeout, func(ctx context.Context) (err error) {
		op, err = d.request(s)(ctx, id)
		return err
	})
	if failed := new(failure); s.verb == remove && errors.As(err, &failed) && failed.status == http.StatusNotFound {
		return nil
	} else if err != nil {
		return err
	}
	deadline := time.Now().Add(operationTimeout)
	for name, waits := op.Name, 0; op.Status != "DONE"; waits++ {
		// A wait may return at once, unfinished.
		if time.Now().After(deadline) || waits > 1 && !d.pause(ctx, time.Second) {
			return fail(giveUp, doing, fault.New(remoteapi.ReasonBusy, "its operation has not finished").WithRemedy("wait for it"))
		}
		if err := d.call(ctx, doing, waitTimeout, func(ctx context.Context) (err error) {
			if s.ref.kind() == groups {
				op, err = d.api.ZoneOperations.Wait(d.settings.Project, s.ref.zone(), name).Context(ctx).Do()
			} else {
				op, err = d.api.GlobalOperations.Wait(d.settings.Project, name).Context(ctx).Do()
			}
			return err
		}); err != nil {
			return err
		}
	}
	return outcome(doing, op)
}

type request func(ctx context.Context, id string) (*compute.Operation, error)

// sending makes one type of the client's many types of call.
func sending[Call interface {
	Context(context.Context) Call
	RequestId(string) Call
	Do(...googleapi.CallOption) (*compute.Operation, error)
}](call Call) request {
	return func(ctx context.Context, id string) (*compute.Operation, error) {
		return call.RequestId(id).Context(ctx).Do()
	}
}

func (d *Driver) request(s step) request {
	if s.verb == remove {
		return d.deletion(s.ref)
	}
	if s.verb == insert {
		return d.insertion(s)
	}
	api, project, name := d.api, d.settings.Project, s.ref.name()
	switch body := s.body.(type) {
	case *compute.HealthCheck:
		return sending(api.HealthChecks.Update(project, name, body))
	case *compute.NetworkEndpointGroupsAttachEndpointsRequest:
		return sending(api.NetworkEndpointGroups.AttachNetworkEndpoints(project, s.ref.zone(), name, body))
	case *compute.NetworkEndpointGroupsDetachEndpointsRequest:
		return sending(api.NetworkEndpointGroups.DetachNetworkEndpoints(project, s.ref.zone(), name, body))
	case *compute.BackendService:
		return sending(api.BackendServices.Patch(project, name, body))
	case *compute.UrlMap:
		return sending(api.UrlMaps.Update(project, name, body))
	case *compute.SslPolicy:
		return sending(api.SslPolicies.Patch(project, name, body))
	case *compute.UrlMapReference:
		if s.ref.kind() == httpProxies {
			return sending(api.TargetHttpProxies.SetUrlMap(project, name, body))
		}
		return sending(api.TargetHttpsProxies.SetUrlMap(project, name, body))
	case *compute.SslPolicyReference:
		return sending(api.TargetHttpsProxies.SetSslPolicy(project, name, body))
	case *compute.TargetHttpsProxiesSetSslCertificatesRequest:
		return sending(api.TargetHttpsProxies.SetSslCertificates(project, name, body))
	default:
		return sending(api.GlobalForwardingRules.SetTarget(project, name, body.(*compute.TargetReference)))
	}
}

func (d *Driver) insertion(s step) request {
	api, project := d.api, d.settings.Project
	switch body := s.body.(type) {
	case *compute.Address:
		return sending(api.GlobalAddresses.Insert(project, body))
	case *compute.HealthCheck:
		return sending(api.HealthChecks.Insert(project, body))
	case *compute.NetworkEndpointGroup:
		return sending(api.NetworkEndpointGroups.Insert(project, s.ref.zone(), body))
	case *compute.BackendService:
		return sending(api.BackendServices.Insert(project, body))
	case *compute.UrlMap:
		return sending(api.UrlMaps.Insert(project, body))
	case *compute.SslPolicy:
		return sending(api.SslPolicies.Insert(project, body))
	case *compute.SslCertificate:
		return sending(api.SslCertificates.Insert(project, body))
	case *compute.TargetHttpProxy:
		return sending(api.TargetHttpProxies.Insert(project, body))
	case *compute.TargetHttpsProxy:
		return sending(api.TargetHttpsProxies.Insert(project, body))
	default:
		return sending(api.GlobalForwardingRules.Insert(project, body.(*compute.ForwardingRule)))
	}
}

func (d *Driver) deletion(at ref) request {
	api, project, name := d.api, d.settings.Project, at.name()
	switch at.kind() {
	case addresses:
		return sending(api.GlobalAddresses.Delete(project, name))
	case checks:
		return sending(api.HealthChecks.Delete(project, name))
	case groups:
		return sending(api.NetworkEndpointGroups.Delete(project, at.zone(), name))
	case services:
		return sending(api.BackendServices.Delete(project, name))
	case urlMaps:
		return sending(api.UrlMaps.Delete(project, name))
	case policies:
		return sending(api.SslPolicies.Delete(project, name))
	case certificates:
		return sending(api.SslCertificates.Delete(project, name))
	case httpProxies:
		return sending(api.TargetHttpProxies.Delete(project, name))
	case httpsProxies:
		return sending(api.TargetHttpsProxies.Delete(project, name))
	default:
		return sending(api.GlobalForwardingRules.Delete(project, name))
	}
}
