package pod

import (
	"net/http"

	"github.com/berth-lb/berth/internal/feed/adminauth"
)

// requireToken demands the metrics token for everything except the health checks. The kubelet and the speaker have no
// token. Unlike the metrics, the answers to those checks do not name any route, host or backend.
func requireToken(policy func() adminauth.Policy, admin http.Handler) http.Handler {
	protected := adminauth.Require(policy, admin)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/healthz", "/readyz", "/pulse":
			admin.ServeHTTP(w, r)
		default:
			protected.ServeHTTP(w, r)
		}
	})
}
