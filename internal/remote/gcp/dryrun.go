package gcp

import (
	"cmp"
	"net/http"
	"path"

	"google.golang.org/api/compute/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

// DryRun lists the writes that Sync would send to an empty project, in order and without private keys. It is pure.
func DryRun(settings berthv1.GCP, desired remoteapi.Desired) ([]remoteapi.Request, []fault.Fault, error) {
	r, err := render(settings, desired)
	if err != nil {
		return nil, nil, err
	}
	steps, err := plan(r.objects, nil, r.mark)
	var requests []remoteapi.Request
	for _, s := range steps {
		target := path.Dir(string(s.ref))
		if s.verb != insert {
			target = string(s.ref) + "/" + string(s.verb)
		}
		if certificate, has := s.body.(*compute.SslCertificate); has {
			certificate.PrivateKey = "[redacted]"
		}
		requests = append(requests, remoteapi.Request{
			Method: http.MethodPost, URL: cmp.Or(settings.Endpoint, publicEndpoint) + "projects/" + settings.Project + "/" + target, Body: encode(s.body),
		})
	}
	return requests, r.refusals, err
}
