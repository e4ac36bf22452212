package standalone

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-lb/berth/internal/routing"
)

func TestTheFallbackPortChangesOnlyTheRedirectsPort(t *testing.T) {
	withOptions := func(port uint16) map[string]routing.Route {
		redirect := routing.ToHTTPS(port)
		redirect.StripSlash, redirect.SpareSolver = true, true
		return map[string]routing.Route{"shop": {Filters: []routing.Filter{{Redirect: redirect}}}}
	}
	written := withOptions(443)
	if diff := cmp.Diff(withOptions(8443), withRedirectPort(8443, written)); diff != "" {
		t.Errorf("the redirect to port 443 (-want +got):\n%s", diff)
	}
	if diff := cmp.Diff(withOptions(443), written); diff != "" {
		t.Errorf("the table that was passed in has changed:\n%s", diff)
	}
	if diff := cmp.Diff(withOptions(9443), withRedirectPort(8443, withOptions(9443))); diff != "" {
		t.Errorf("the redirect to a port that is open (-want +got):\n%s", diff)
	}
}
