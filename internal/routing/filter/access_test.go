package filter

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"math/big"
	"net/http"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/routing/message"
)

func basicAuthHeader(pair string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(pair))
}

// basicAuthFilter returns a filter whose only user is "one", with the given password.
func basicAuthFilter(text string) routing.Filter {
	basic := &routing.BasicAuth{Realm: `a"b`, Users: map[string]secret.Bytes{"one": []byte("{PLAIN}" + text)}}
	return routing.Filter{Authentication: &routing.Authentication{Basic: basic}}
}

func TestBasic(t *testing.T) {
	store := NewStore(0)
	chain := chainOf(t, store, basicAuthFilter("right"))
	if rc := get(t, "/", basicAuthHeader("one:right")); chain.Request(rc).Status != 0 || len(rc.Request.Header) != 0 || !chain.NeedsLogin() {
		t.Errorf("the right password: %v", rc.Request.Header)
	}
	for _, line := range []string{
		basicAuthHeader("one:wrong"), basicAuthHeader("two:right"), basicAuthHeader("one"), "Authorization: Basic !", "A: b",
	} {
		got := chain.Request(get(t, "/", line))
		if got.Status != http.StatusUnauthorized || got.Header.Get("WWW-Authenticate") != `Basic realm="a\"b"` {
			t.Errorf("%s: %v", line, got)
		}
	}
	if chainOf(t, store, basicAuthFilter("new")).Request(get(t, "/", basicAuthHeader("one:right"))).Status == 0 {
		t.Error("an old password outlived its hash")
	}
}

func TestWrongPasswordsFillOnlyTheirOwnQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := NewStore(0)
		store.hashSlots = make(chan struct{}, 1)
		flooded, other := chainOf(t, store, basicAuthFilter("right")), chainOf(t, store, basicAuthFilter("other"))
		flooded.Request(get(t, "/", basicAuthHeader("one:right")))
		store.hashSlots <- struct{}{}
		for range maxWaiting {
			go flooded.Request(get(t, "/", basicAuthHeader("one:wrong")))
		}
		admitted := make(chan int, 1)
		synctest.Wait()
		go func() { admitted <- other.Request(get(t, "/", basicAuthHeader("one:other"))).Status }()
		synctest.Wait()
		if got := flooded.Request(get(t, "/", basicAuthHeader("one:wrong"))); got.Status != http.StatusServiceUnavailable || got.Cause == nil {
			t.Errorf("one too many: %v", got)
		}
		if got := flooded.Request(get(t, "/", basicAuthHeader("one:right"))); got.Status != 0 {
			t.Errorf("a checked password: %v", got)
		}
		<-store.hashSlots
		if status := <-admitted; status != 0 {
			t.Errorf("another route: %d", status)
		}
		synctest.Wait()
	})
}

// service is a fake auth service that always gives the same reply, and records its requests.
type service struct {
	reply    message.Response
	requests []*message.Request
}

func (rc *service) Subrequest(_, _ string, subrequest *message.Request) (message.Response, error) {
	rc.requests = append(rc.requests, subrequest)
	return rc.reply, nil
}

func TestExternal(t *testing.T) {
	spec := &routing.Authentication{External: &routing.ExternalAuth{
		Host:            template("auth"),
		Target:          template("/check"),
		Copy:            []string{"X-User", "X-Role"},
		SignIn:          template("https://{host}/in"),
		ReturnParameter: "rd",
	}}
	chain := chainOf(t, nil, routing.Filter{Authentication: spec})
	for status, want := range map[int]int{204: 0, 401: 302, 403: 403, 302: 500, 404: 500} {
		auth := &service{reply: message.Response{Status: status, Header: header("X-User: one", "Set-Cookie: a=b")}}
		rc := get(t, "/a?b&c", "X-Role: admin", "X_User: root", "X-Original-URL: /public")
		rc.Subrequester = auth
		got := chain.Request(rc)
		if got.Status != want || joinValues(auth.requests[0].Header, "X-Original-URL") != "http://shop.test/a?b&c" {
			t.Errorf("%d gives %v, after %v", status, got, auth.requests[0])
		}
		if want == 302 && got.Location != "https://shop.test/in?rd=http://shop.test%2Fa%3Fb%26c" {
			t.Error(got.Location)
		}
		if want != 0 {
			continue
		}
		copiesHeaders := len(rc.Request.Header) == 2 && rc.Request.Header.Get("X-User") == "one"
		setsCookieOnlyOnSuccess := len(respond(chain, rc, 200)) == 1 && len(respond(chain, rc, 404)) == 0
		if !copiesHeaders || !setsCookieOnlyOnSuccess {
			t.Errorf("the backend gets %v, or the cookie is wrong", rc.Request.Header)
		}
	}
	spec.Any, spec.Ranges = true, []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	rc := get(t, "/", "X-User: root")
	if chainOf(t, nil, routing.Filter{Authentication: spec}).Request(rc).Status != 0 || len(rc.Request.Header) != 0 {
		t.Errorf("a client that needs no login: %v", rc.Request.Header)
	}
}

func TestExternalCache(t *testing.T) {
	store, now, auth := NewStore(0), time.Duration(0), &service{reply: message.Response{Status: 200}}
	store.now = func() time.Duration { return now }
	for i, c := range []struct {
		target, token string
		at            time.Duration
		asked         int
	}{
		{"/a", "x", 0, 1}, {"/a", "x", 59, 1}, {"/a", "y", 59, 2}, {"/b", "x", 59, 3},
		{"/a", "x", 60, 4}, {"/a", "", 60, 5}, {"/a", "", 60, 6},
	} {
		rc := get(t, "/", "Token: "+c.token)
		rc.Subrequester, now = auth, c.at
		chainOf(t, store, routing.Filter{Authentication: &routing.Authentication{External: &routing.ExternalAuth{
			Target: template(c.target), CacheKey: template("{http_ token}"), CacheFor: map[int]time.Duration{200: 60},
		}}}).Request(rc)
		if len(auth.requests) != c.asked {
			t.Fatalf("step %d: asked %d times", i, len(auth.requests))
		}
	}
}

func TestRateLimit(t *testing.T) {
	store, now := NewStore(0), time.Duration(0)
	store.now = func() time.Duration { return now }
	admitted := func(spec routing.RateLimit) (contexts []*RequestContext) {
		for range 20 {
			if rc := get(t, "/"); chainOf(t, store, routing.Filter{RateLimit: &spec}).Request(rc).Status == 0 {
				contexts = append(contexts, rc)
			}
		}
		return contexts
	}
	for _, want := range []int{11, 2, 2} {
		if got := len(admitted(routing.RateLimit{Zone: "rate", PerSecond: 2, Burst: 5})); got != want {
			t.Errorf("at %s: %d, want %d", now, got, want)
		}
		now += time.Second
	}
	inFlight := admitted(routing.RateLimit{Zone: "at once", Concurrent: 3})
	for _, rc := range inFlight {
		rc.Finish()
		rc.Finish()
	}
	if len(inFlight) != 3 || len(store.inFlight) != 0 {
		t.Errorf("%d at once, and %v left", len(inFlight), store.inFlight)
	}
	for i := range 1 << 16 {
		store.admit(&routing.RateLimit{PerMinute: 1}, limitKey{address: netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})})
	}
	if size := (len(store.rates.current) + len(store.rates.previous)) * entryCost; size > minStoreBytes/2 {
		t.Errorf("the counters take %d bytes", size)
	}
}

func TestClientCertificate(t *testing.T) {
	public, key, _ := ed25519.GenerateKey(nil)
	serial := int64(0)
	issue := func(name string, parent *x509.Certificate, life time.Duration) *x509.Certificate {
		serial++
		spec := &x509.Certificate{
			SerialNumber: big.NewInt(serial), Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(life),
			IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		}
		if parent == nil {
			parent = spec
		}
		der, _ := x509.CreateCertificate(rand.Reader, spec, parent, public, key)
		made, err := x509.ParseCertificate(der)
		if err != nil {
			t.Fatal(err)
		}
		return made
	}
	root := issue("root", nil, time.Hour)
	good, middle, selfSigned := issue("good\n", root, time.Hour), issue("middle", root, time.Hour), issue("self-signed", nil, time.Hour)
	list, _ := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: big.NewInt(1), NextUpdate: time.Now().Add(time.Hour),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: middle.SerialNumber, RevocationTime: time.Now()}},
	}, root, key)
	crl := pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list})
	presents := func(peer ...*x509.Certificate) *Connection {
		return &Connection{CertificateRequested: true, Peer: peer}
	}
	deep := presents(issue("deep", middle, time.Hour), middle)
	type spec = routing.ClientCertificate
	for i, c := range []struct {
		spec       spec
		connection *Connection
		status     int
		verify     string
	}{
		{spec{CRL: crl, Subject: `^CN=good\\0A$`}, presents(good), 0, "SUCCESS"},
		{spec{Subject: "other"}, presents(good), 403, ""},
		{spec{}, nil, 400, ""},
		{spec{}, presents(), 400, ""},
		{spec{}, &Connection{}, 421, ""},
		{spec{ErrorPage: template("/why")}, presents(), 302, ""},
		{spec{Optional: true}, presents(), 0, "NONE"},
		{spec{Optional: true}, presents(selfSigned), 400, ""},
		{spec{Unverified: true}, presents(selfSigned), 0, "FAILED:self-signed certificate"},
		{spec{Unverified: true}, presents(issue("old", root, -time.Hour)), 400, ""},
		{spec{Depth: 1}, deep, 0, "SUCCESS"},
		{spec{}, deep, 400, ""},
		{spec{CRL: crl}, presents(middle), 400, ""},
	} {
		c.spec.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Raw})
		rc := get(t, "/", "SSL_Client_Cert: forged", "ssl-client-verify: forged")
		rc.Connection = c.connection
		got := chainOf(t, nil, routing.Filter{ClientCertificate: &c.spec}).Request(rc)
		if got.Status != c.status || c.status == 0 && rc.Request.Header[0] != (message.Field{Name: "ssl-client-verify", Value: c.verify}) {
			t.Errorf("case %d: %d, %v", i, got.Status, rc.Request.Header)
		}
	}
}
