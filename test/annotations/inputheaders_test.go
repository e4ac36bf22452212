//go:build linux

package annotations

import (
	"net/http"
	"testing"
)

func TestInputHeadersAreChangedBeforeTheAuthServiceIsAsked(t *testing.T) {
	const snippet = `more_set_input_headers "X-Tenant: shop"; more_clear_input_headers "X-Role"; proxy_set_header X-Late backend;`
	for _, name := range []string{"configuration-snippet", "server-snippet"} {
		r := newRig(t, false, nil, "", manifest{annotations: "auth-url=http://auth.shop.svc/ | " +
			"auth-snippet=proxy_set_header X-Was $http_x_role; | berth.dev/request-headers=-X-Role | " + name + "=" + snippet})
		backend := r.get("/", "X-Role: admin", "X-Tenant: other", "X-Late: client").Header
		asked := r.next(r.authRequests).Header
		for header, want := range map[string][2]string{"X-Role": {}, "X-Was": {}, "X-Tenant": {"shop", "shop"}, "X-Late": {"client", "backend"}} {
			if got := [2]string{asked.Get(header), backend.Get(header)}; got != want {
				t.Errorf("%s: the auth service and the backend got %s %q, want %q", name, header, got, want)
			}
		}
	}
}

func TestTheAuthCacheIsKeyedByTheChangedHeader(t *testing.T) {
	r := newRig(t, false, nil, "", manifest{annotations: `auth-url=http://auth.shop.svc/ | auth-cache-key=$http_x_user | ` +
		`configuration-snippet=more_set_input_headers "X-User: $http_x_token";`})
	for _, test := range []struct {
		headers []string
		want    int
	}{
		{[]string{"X-Token: ann", "X-User: ann"}, http.StatusOK},
		{[]string{"X-Token: eve", "X-User: ann", "Do-Auth: 403"}, http.StatusForbidden},
		{[]string{"X-Token: ann", "Do-Auth: 403"}, http.StatusOK},
	} {
		if got := r.get("/", test.headers...).status; got != test.want {
			t.Errorf("%q got %d, want %d", test.headers, got, test.want)
		}
	}
}

func TestAnInputHeaderFromTheAuthReplyReachesOnlyTheBackend(t *testing.T) {
	r := newRig(t, false, nil, "", manifest{annotations: `auth-url=http://auth.shop.svc/ | ` +
		`configuration-snippet=auth_request_set $user $upstream_http_x_user; more_set_input_headers "X-Name: is $user";`})
	backend := r.get("/", "X-Name: forged").Header.Get("X-Name")
	if asked := r.next(r.authRequests).Header.Get("X-Name"); asked != "" || backend != "is user" {
		t.Errorf("the auth service got %q, and the backend %q", asked, backend)
	}
}

func TestASnippetCannotLogInForTheClient(t *testing.T) {
	const login = "Authorization: Basic dXNlcjpwYXNzd29yZA=="
	r := newRig(t, false, nil, "", manifest{
		annotations: `auth-type=basic | auth-secret=users | configuration-snippet=more_set_input_headers "` + login + `";`,
	})
	if without, with := r.get("/").status, r.get("/", login).status; without != http.StatusUnauthorized || with != http.StatusOK {
		t.Errorf("got %d without a password, and %d with one", without, with)
	}
}
