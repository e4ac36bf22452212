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

// write sends a step, and waits for the end of its operation. An operation is Google's record of a write that runs in
// the background.
func (d *Driver) write(ctx context.Context, s step) error {
	action := fmt.Sprintf("change %s (%s)", s.ref, s.verb)
	// Every try uses the same request ID, so that Google does not repeat a write whose reply was lost.
	id := uuid.NewString()
	var op *compute.Operation
	err := d.call(ctx, action, callTimeout, func(ctx context.Context) (err error) {
		op, err = d.requestFor(s)(ctx, id)
		return err
	})
	var failed *failure
	if s.verb == remove && errors.As(err, &failed) && failed.status == http.StatusNotFound {
		return nil // The resource is already gone.
	}
	if err != nil {
		return err
	}
	deadline := time.Now().Add(operationTimeout)
	for name, waits := op.Name, 0; op.Status != "DONE"; waits++ {
		// Google may answer a wait at once, before the operation ends. Pause after the first two waits to avoid a busy
		// loop.
		if time.Now().After(deadline) || waits > 1 && !d.pause(ctx, time.Second) {
			return newFailure(giveUp, action, fault.New(remoteapi.ReasonBusy, "Google's background operation has not finished").
				WithRemedy("Berth will try again"))
		}
		if err := d.call(ctx, action, waitTimeout, func(ctx context.Context) (err error) {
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
	return operationError(action, op)
}

// request sends one write with the given request ID, and returns its operation.
type request func(ctx context.Context, id string) (*compute.Operation, error)

// asRequest wraps a call of the Compute client as a request. It is generic because the client has a separate type for
// each call.
func asRequest[Call interface {
	Context(context.Context) Call
	RequestId(string) Call
	Do(...googleapi.CallOption) (*compute.Operation, error)
}](call Call) request {
	return func(ctx context.Context, id string) (*compute.Operation, error) {
		return call.RequestId(id).Context(ctx).Do()
	}
}

// requestFor returns the API call that performs a step.
func (d *Driver) requestFor(s step) request {
	if s.verb == remove {
		return d.deleteRequest(s.ref)
	}
	if s.verb == insert {
		return d.insertRequest(s)
	}
	api := d.api
	project := d.settings.Project
	name := s.ref.name()
	switch body := s.body.(type) {
	case *compute.HealthCheck:
		return asRequest(api.HealthChecks.Update(project, name, body))
	case *compute.NetworkEndpointGroupsAttachEndpointsRequest:
		return asRequest(api.NetworkEndpointGroups.AttachNetworkEndpoints(project, s.ref.zone(), name, body))
	case *compute.NetworkEndpointGroupsDetachEndpointsRequest:
		return asRequest(api.NetworkEndpointGroups.DetachNetworkEndpoints(project, s.ref.zone(), name, body))
	case *compute.BackendService:
		return asRequest(api.BackendServices.Patch(project, name, body))
	case *compute.UrlMap:
		return asRequest(api.UrlMaps.Update(project, name, body))
	case *compute.SslPolicy:
		return asRequest(api.SslPolicies.Patch(project, name, body))
	case *compute.UrlMapReference:
		if s.ref.kind() == httpProxies {
			return asRequest(api.TargetHttpProxies.SetUrlMap(project, name, body))
		}
		return asRequest(api.TargetHttpsProxies.SetUrlMap(project, name, body))
	case *compute.SslPolicyReference:
		return asRequest(api.TargetHttpsProxies.SetSslPolicy(project, name, body))
	case *compute.TargetHttpsProxiesSetSslCertificatesRequest:
		return asRequest(api.TargetHttpsProxies.SetSslCertificates(project, name, body))
	default:
		return asRequest(api.GlobalForwardingRules.SetTarget(project, name, body.(*compute.TargetReference)))
	}
}

func (d *Driver) insertRequest(s step) request {
	api, project := d.api, d.settings.Project
	switch body := s.body.(type) {
	case *compute.Address:
		return asRequest(api.GlobalAddresses.Insert(project, body))
	case *compute.HealthCheck:
		return asRequest(api.HealthChecks.Insert(project, body))
	case *compute.NetworkEndpointGroup:
		return asRequest(api.NetworkEndpointGroups.Insert(project, s.ref.zone(), body))
	case *compute.BackendService:
		return asRequest(api.BackendServices.Insert(project, body))
	case *compute.UrlMap:
		return asRequest(api.UrlMaps.Insert(project, body))
	case *compute.SslPolicy:
		return asRequest(api.SslPolicies.Insert(project, body))
	case *compute.SslCertificate:
		return asRequest(api.SslCertificates.Insert(project, body))
	case *compute.TargetHttpProxy:
		return asRequest(api.TargetHttpProxies.Insert(project, body))
	case *compute.TargetHttpsProxy:
		return asRequest(api.TargetHttpsProxies.Insert(project, body))
	default:
		return asRequest(api.GlobalForwardingRules.Insert(project, body.(*compute.ForwardingRule)))
	}
}

func (d *Driver) deleteRequest(at ref) request {
	api := d.api
	project := d.settings.Project
	name := at.name()
	switch at.kind() {
	case addresses:
		return asRequest(api.GlobalAddresses.Delete(project, name))
	case checks:
		return asRequest(api.HealthChecks.Delete(project, name))
	case groups:
		return asRequest(api.NetworkEndpointGroups.Delete(project, at.zone(), name))
	case services:
		return asRequest(api.BackendServices.Delete(project, name))
	case urlMaps:
		return asRequest(api.UrlMaps.Delete(project, name))
	case policies:
		return asRequest(api.SslPolicies.Delete(project, name))
	case certificates:
		return asRequest(api.SslCertificates.Delete(project, name))
	case httpProxies:
		return asRequest(api.TargetHttpProxies.Delete(project, name))
	case httpsProxies:
		return asRequest(api.TargetHttpsProxies.Delete(project, name))
	default:
		return asRequest(api.GlobalForwardingRules.Delete(project, name))
	}
}
