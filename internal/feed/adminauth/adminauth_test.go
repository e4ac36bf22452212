package adminauth

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
)

func TestRequire(t *testing.T) {
	policy := Policy{TokenDigests: []string{Digest("old"), Digest("new")}, OpenTo: []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24")}}
	const outsider = "192.0.2.1:4000"
	for _, test := range []struct {
		name                  string
		policy                Policy
		client, header, value string
		admitted              bool
	}{
		{"no token", policy, outsider, "Accept", "*/*", false},
		{"bearer token", policy, outsider, "Authorization", "Bearer new", true},
		{"second token, scheme in lower case", policy, outsider, "Authorization", "bearer old", true},
		{"through the API server", policy, outsider, Header, "new", true},
		{"wrong token", policy, outsider, "Authorization", "Bearer other", false},
		{"another scheme", policy, outsider, "Authorization", "Basic new", false},
		{"the digest that the feed carries", policy, outsider, Header, Digest("new"), false},
		{"empty token", Policy{TokenDigests: []string{Digest("")}}, outsider, "Authorization", "Bearer ", false},
		{"no policy yet", Policy{}, outsider, Header, "new", false},
		{"open range", policy, "198.51.100.7:4000", "Accept", "*/*", true},
		{"open range on a dual-stack socket", policy, "[::ffff:198.51.100.7]:4000", "Accept", "*/*", true},
		{"open range in a forwarded header", policy, outsider, "X-Forwarded-For", "198.51.100.7", false},
	} {
		t.Run(test.name, func(t *testing.T) {
			request, response := httptest.NewRequest(http.MethodGet, "/metrics", nil), httptest.NewRecorder()
			request.RemoteAddr = test.client
			request.Header.Set(test.header, test.value)
			admitted := false
			next := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { admitted = true })
			Require(func() Policy { return test.policy }, next).ServeHTTP(response, request)
			if admitted != test.admitted || admitted == (response.Code == http.StatusUnauthorized) {
				t.Errorf("admitted is %t, with status %d", admitted, response.Code)
			}
		})
	}
}

func FuzzParseOpenTo(f *testing.F) {
	for _, seed := range []string{"", " ", "10.0.0.0/8", "10.0.0.0/8, fd00::/64", "10.0.0.0/8,everyone", "10.0.0.1", ","} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		ranges, err := ParseOpenTo(value)
		want := strings.Count(value, ",") + 1
		if err != nil || strings.TrimSpace(value) == "" {
			want = 0
		}
		if len(ranges) != want {
			t.Errorf("%q gave %v and %v", value, ranges, err)
		}
	})
}
