package annotations

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
)

// noObjects is a namespace that has no Secret or ConfigMap.
type noObjects struct{}

func (noObjects) Secret(string) (map[string][]byte, Presence)    { return nil, Missing }
func (noObjects) ConfigMap(string) (map[string]string, Presence) { return nil, Missing }
func (noObjects) CACertificates(string) ([]byte, error)          { return nil, errors.New("none") }
func (noObjects) KeyPair(string) ([]byte, secret.Bytes, error) {
	return nil, nil, errors.New("none")
}

// readOne reads an Ingress that has a single annotation.
func readOne(name, text string) Settings {
	return Read(map[string]string{Prefix + name: text}, Context{Namespace: "shop", Name: "store", Objects: noObjects{}})
}

func TestNoBadValueIsIgnoredSilently(t *testing.T) {
	for _, a := range Catalogue() {
		s := readOne(a.Name, "\x01")
		// Package ingress checks the hosts in server-alias, and the Service in default-backend.
		quiet := a.Status == NoEffect || a.Name == "server-alias" || a.Name == "default-backend"
		if (len(s.Problems) == 0) != quiet || s.Closed != a.closesOnFault {
			t.Errorf("%s: closed is %t, with %v", a.Name, s.Closed, s.Problems)
		}
	}
}

func TestURLsThatTheProxyMayNotCall(t *testing.T) {
	for _, host := range []string{
		"127.0.0.1", "localhost", "a.LOCALHOST.", "[::1]", "[::ffff:127.0.0.1]", "169.254.0.9", "[fe80::1]", "0.0.0.0", "224.0.0.1",
		"2130706433", "0x7f.1", "127.1", "0177.0.0.1", "$http_x", "a.$host", "a$arg_b", "user@a.test", "a.test:9254", "",
	} {
		if s := readOne("auth-url", "http://"+host+"/"); !s.Closed || s.Auth != nil {
			t.Errorf("%s is let through", host)
		}
	}
}

func TestURLParts(t *testing.T) {
	for text, want := range map[string]string{
		"http://a.test":                    "a.test /",
		"https://$host/oauth2/auth":        "${host} /oauth2/auth",
		"http://a.$namespace:81?u=$uri&b":  "a.shop:81 /?u=${uri}&b",
		"http://a.test$request_uri":        "a.test ${request_uri}",
		"http://$host:81/a/$http_x_b/c/$1": "${host} /a/${http_x-b}/c/${capture_1}",
	} {
		s := readOne("auth-url", text)
		if s.Closed {
			t.Fatal(s.Problems)
		}
		if got := s.externalAuth.Host.String() + " " + s.externalAuth.Target.String(); got != want {
			t.Errorf("%s gave %s, want %s", text, got, want)
		}
	}
}

func FuzzSnippet(f *testing.F) {
	for _, seed := range []string{
		`more_set_headers "A: b" 'C: ${host}x';`, "add_header A b always; # c", `proxy_set_header A "b\r\nC: d";`,
		"if ($a) { return 403; }", `a "b`, "deny all;",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		headers, err := (&snippetParser{known: variables{}}).parse(text)
		for _, h := range slices.Concat(headers.Request, headers.Response) {
			if err != nil || routing.CheckHeader(h.Name, "x") != nil || strings.ContainsAny(h.Value.String(), "\r\n\x00") {
				t.Errorf("%q gave %v, %v", text, h, err)
			}
		}
		_, err = (&snippetParser{known: variables{}}).parse(text + "\ndeny all;")
		if err == nil && len(headers.Request)+len(headers.Response) > 0 {
			t.Errorf("%q hides the directive after it", text)
		}
	})
}

// FuzzAnnotation sets one annotation to the text, on an Ingress that also has external auth, affinity and CORS switched on.
func FuzzAnnotation(f *testing.F) {
	for i, seed := range []string{
		"http://a.test:81/$uri?${arg_b}", "8m", "~*^/a(.*) /$1", "200 5m, 401 1s", "HIGH:!aNULL", "10.0.0.1/8", "$", "k",
	} {
		f.Add(uint8(29+i), seed)
	}
	all := Catalogue()
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		annotations := map[string]string{Prefix + "auth-url": "http://a.test", Prefix + "affinity": "cookie", Prefix + "enable-cors": "true"}
		annotations[Prefix+all[int(which)%len(all)].Name] = text
		s := Read(annotations, Context{Objects: noObjects{}})
		if s.Closed != slices.ContainsFunc(s.Problems, func(p *fault.Fault) bool { return p.Closes }) || !s.Closed && s.Auth == nil {
			t.Fatalf("closed is %t, with %v", s.Closed, s.Problems)
		}
		for _, d := range []*Destination{s.Auth, s.Mirror} {
			if d == nil {
				continue
			}
			if address, err := netip.ParseAddr(d.Host); err == nil && routing.IsForbiddenAddress(address) {
				t.Errorf("%q leads to %s", text, address)
			}
		}
		s.Filters(RouteContext{})
	})
}

func TestADotForTheSlashIsNoticed(t *testing.T) {
	if s := Read(map[string]string{"nginx.ingress.kubernetes.io.auth-url": "http://auth"}, Context{}); !s.Closed {
		t.Errorf("the routes are open, with %v", s.Problems)
	}
}
