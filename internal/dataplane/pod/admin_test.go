package pod

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/berth-lb/berth/internal/feed/adminauth"
)

func TestOnlyHealthChecksNeedNoToken(t *testing.T) {
	var policy adminauth.Policy
	handler := requireToken(func() adminauth.Policy { return policy }, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	expect := func(want int, token string, paths ...string) {
		t.Helper()
		for _, path := range paths {
			request, response := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
			request.Header.Set("Authorization", "Bearer "+token)
			handler.ServeHTTP(response, request)
			if response.Code != want {
				t.Errorf("%s with token %q got %d, want %d", path, token, response.Code, want)
			}
		}
	}
	protected := []string{"/metrics", "/reach", "/", "/healthz/../metrics", "/added-later"}
	expect(http.StatusOK, "", "/healthz", "/readyz", "/pulse")
	expect(http.StatusUnauthorized, "valid", protected...)
	policy.TokenDigests = []string{adminauth.Digest("valid")}
	expect(http.StatusUnauthorized, "", protected...)
	expect(http.StatusOK, "valid", protected...)
}
