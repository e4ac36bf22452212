package pod

import (
	"net/http"

	"github.com/berth-lb/berth/internal/feed/adminauth"
)

// requireToken leaves only the health checks open. The kubelet and the speaker hold no token, and the answers name nothing.
func requireToken(policy func() adminauth.Policy, admin http.Handler) http.Handler {
	guarded := adminauth.Require(policy, admin)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/healthz", "/readyz", "/pulse":
			admin.ServeHTTP(w, r)
		default:
			guarded.ServeHTTP(w, r)
		}
	})
}
