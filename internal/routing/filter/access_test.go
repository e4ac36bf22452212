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

func login(pair string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(pair))
}

func password(text string) routing.Filter {
	return routing.Filter{Authentication: &routing.Authentication{Basic: &routing.BasicAuth{Realm: `a"b`, Users: map[string]secret.Bytes{"one": []byte("{PLAIN}" + text)}}}}
}

func TestBasic(t *testing.T) {
	memory := NewMemory(0)
	chain := chainOf(t, memory, password("right"))
	if s := get(t, "/", login("one:right")); chain.Request(s).Status != 0 || len(s.Request.Header) != 0 || !chain.NeedsLogin() {
		t.Errorf("the right password: %v", s.Request.Header)
	}
	for _, line := range []string{login("one:wrong"), login("two:right"), login("one"), "Authorization: Basic !", "A: b"} {
		if got := chain.Request(get(t, "/", line)); got.Status != http.StatusUnauthorized || got.Header.Get("WWW-Authenticate") != `Basic realm="a\"b"` {
			t.Errorf("%s: %v", line, got)
		}
	}
	if chainOf(t, memory, password("new")).Request(get(t, "/", login("one:right"))).Status == 0 {
		t.Error("an old password outlived its hash")
	}
}

func TestWrongPasswordsFillOnlyTheirOwnQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := NewMemory(0)
		memory.hashing = make(chan struct{}, 1)
		flooded, other := chainOf(t, memory, password("right")), chainOf(t, memory, password("other"))
		flooded.Request(get(t, "/", login("one:right")))
		memory.hashing <- struct{}{}
		for range maxWaiting {
			go flooded.Request(get(t, "/", login("one:wrong")))
		}
		admitted := make(chan int, 1)
		synctest.Wait()
		go func() { admitted <- other.Request(get(t, "/", login("one:other"))).Status }()
		synctest.Wait()
		if got := flooded.Request(get(t, "/", login("one:wrong"))); got.Status != http.StatusServiceUnavailable || got.Cause == nil {
			t.Errorf("one too many: %v", got)
		}
		if got := flooded.Request(get(t, "/", login("one:right"))); got.Status != 0 {
			t.Errorf("a checked password: %v", got)
		}
		<-memory.hashing
		if status := <-admitted; status != 0 {
			t.Errorf("another route: %d", status)
		}
		synctest.Wait()
	})
}

type service struct {
	reply message.Response
	asked []*message.Request
}

func (s *service) Ask(_, _ string, question *message.Request) (message.Response, error) {
	s.asked = append(s.asked, question)
	return s.reply, nil
}

func TestExternal(t *testing.T) {
	spec := &routing.Authentication{External: &routing.ExternalAuth{
		Host: template("auth"), Target: template("/check"), Copy: []string{"X-User", "X-Role"}, SignIn: template("https://{host}/in"), ReturnParameter: "rd",
	}}
	chain := chainOf(t, nil, routing.Filter{Authentication: spec})
	for status, want := range map[int]int{204: 0, 401: 302, 403: 403, 302: 500, 404: 500} {
		auth := &service{reply: message.Response{Status: status, Header: header("X-User: one", "Set-Cookie: a=b")}}
		s := get(t, "/a?b&c", "X-Role: admin", "X_User: root", "X-Original-URL: /public")
		s.Asker = auth
		got := chain.Request(s)
		if got.Status != want || joined(auth.asked[0].Header, "X-Original-URL") != "http://shop.test/a?b&c" {
			t.Errorf("%d gives %v, after %v", status, got, auth.asked[0])
		}
		if want == 302 && got.Location != "https://shop.test/in?rd=http://shop.test%2Fa%3Fb%26c" {
			t.Error(got.Location)
		}
		if want == 0 && (len(s.Request.Header) != 2 || s.Request.Header.Get("X-User") != "one" || len(respond(chain, s, 200)) != 1 || len(respond(chain, s, 404)) != 0) {
			t.Errorf("the backend gets %v, or the cookie is wrong", s.Request.Header)
		}
	}
	spec.Any, spec.Ranges = true, []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	if s := get(t, "/", "X-User: root"); chainOf(t, nil, routing.Filter{Authentication: spec}).Request(s).Status != 0 || len(s.Request.Header) != 0 {
		t.Errorf("a client that needs no login: %v", s.Request.Header)
	}
}

func TestExternalCache(t *testing.T) {
	memory, now, auth := NewMemory(0), time.Duration(0), &service{reply: message.Response{Status: 200}}
	memory.now = func() time.Duration { return now }
	for i, c := range []struct {
		target, token string
		at            time.Duration
		asked         int
	}{{"/a", "x", 0, 1}, {"/a", "x", 59, 1}, {"/a", "y", 59, 2}, {"/b", "x", 59, 3}, {"/a", "x", 60, 4}, {"/a", "", 60, 5}, {"/a", "", 60, 6}} {
		s := get(t, "/", "Token: "+c.token)
		s.Asker, now = auth, c.at
		chainOf(t, memory, routing.Filter{Authentication: &routing.Authentication{External: &routing.ExternalAuth{
			Target: template(c.target), CacheKey: template("{http_ token}"), CacheFor: map[int]time.Duration{200: 60},
		}}}).Request(s)
		if len(auth.asked) != c.asked {
			t.Fatalf("step %d: asked %d times", i, len(auth.asked))
		}
	}
}

func TestRateLimit(t *testing.T) {
	memory, now := NewMemory(0), time.Duration(0)
	memory.now = func() time.Duration { return now }
	admitted := func(spec routing.RateLimit) (subjects []*Subject) {
		for range 20 {
			if s := get(t, "/"); chainOf(t, memory, routing.Filter{RateLimit: &spec}).Request(s).Status == 0 {
				subjects = append(subjects, s)
			}
		}
		return subjects
	}
	for _, want := range []int{11, 2, 2} {
		if got := len(admitted(routing.RateLimit{Zone: "rate", PerSecond: 2, Burst: 5})); got != want {
			t.Errorf("at %s: %d, want %d", now, got, want)
		}
		now += time.Second
	}
	held := admitted(routing.RateLimit{Zone: "at once", Concurrent: 3})
	for _, s := range held {
		s.Finish()
		s.Finish()
	}
	if len(held) != 3 || len(memory.underWay) != 0 {
		t.Errorf("%d at once, and %v left", len(held), memory.underWay)
	}
	for i := range 1 << 16 {
		memory.count(&routing.RateLimit{PerMinute: 1}, client{address: netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})})
	}
	if size := (len(memory.rates.young) + len(memory.rates.old)) * entryCost; size > minMemory/2 {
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
	good, middle, stranger := issue("good\n", root, time.Hour), issue("middle", root, time.Hour), issue("stranger", nil, time.Hour)
	list, _ := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: big.NewInt(1), NextUpdate: time.Now().Add(time.Hour),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: middle.SerialNumber, RevocationTime: time.Now()}},
	}, root, key)
	crl := pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list})
	shows := func(peer ...*x509.Certificate) *Connection { return &Connection{Asked: true, Peer: peer} }
	deep := shows(issue("deep", middle, time.Hour), middle)
	type spec = routing.ClientCertificate
	for i, c := range []struct {
		spec       spec
		connection *Connection
		status     int
		verify     string
	}{
		{spec{CRL: crl, Subject: `^CN=good\\0A$`}, shows(good), 0, "SUCCESS"}, {spec{Subject: "other"}, shows(good), 403, ""},
		{spec{}, nil, 400, ""}, {spec{}, shows(), 400, ""}, {spec{}, &Connection{}, 421, ""}, {spec{ErrorPage: template("/why")}, shows(), 302, ""},
		{spec{Optional: true}, shows(), 0, "NONE"}, {spec{Optional: true}, shows(stranger), 400, ""},
		{spec{Unverified: true}, shows(stranger), 0, "FAILED:self-signed certificate"}, {spec{Unverified: true}, shows(issue("old", root, -time.Hour)), 400, ""},
		{spec{Depth: 1}, deep, 0, "SUCCESS"}, {spec{}, deep, 400, ""}, {spec{CRL: crl}, shows(middle), 400, ""},
	} {
		c.spec.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Raw})
		s := get(t, "/", "SSL_Client_Cert: forged", "ssl-client-verify: forged")
		s.Connection = c.connection
		got := chainOf(t, nil, routing.Filter{ClientCertificate: &c.spec}).Request(s)
		if got.Status != c.status || c.status == 0 && s.Request.Header[0] != (message.Field{Name: "ssl-client-verify", Value: c.verify}) {
			t.Errorf("case %d: %d, %v", i, got.Status, s.Request.Header)
		}
	}
}
