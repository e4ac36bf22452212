package team

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/inspect/preview"
)

func TestValidationAnswersOnlyForTheTokensNamespace(t *testing.T) {
	handler := newHandler(t)
	const ingress = `[{"ref":"Ingress blog/new","object":{"metadata":{"namespace":"blog","name":"new"},
		"spec":{"ingressClassName":"other","rules":[{"host":"taken.test"}]}}}]`
	for _, test := range []struct {
		token, query string
		status       int
		want         string
	}{
		{"forged", ingress, http.StatusUnauthorized, "not valid"},
		{"token of shop", ingress, http.StatusBadRequest, "not in namespace shop"},
		{"token of blog", strings.Repeat(" ", preview.MaxQueryBytes) + ingress, http.StatusBadRequest, "at most 1024 KiB"},
		{"token of blog", ingress, http.StatusOK, `set spec.ingressClassName to edge.web"`},
		{"token of blog", strings.Replace(ingress, "other", "edge.web", 1), http.StatusOK, "belongs to another namespace"},
	} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/validate", strings.NewReader(test.query))
		request.Header.Set("X-Berth-Token", test.token)
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		body := response.Body.String()
		if response.Code != test.status || !strings.Contains(body, test.want) || strings.Contains(body, "secret") {
			t.Errorf("%s: got %d %s, want %d and %s", test.token, response.Code, body, test.status, test.want)
		}
	}
}
