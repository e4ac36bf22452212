package nginx

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/test/contract"
)

// marker starts the name of each directive or variable that the test tries to inject.
const marker = "smuggled"

func seeds() []string {
	return []string{
		"plain",
		"",
		"$smuggled",
		"${smuggled}",
		`"; smuggled on; #`,
		`'; smuggled on; #`,
		`\"; smuggled on; #`,
		`\`,
		`a\\`,
		"a;\nsmuggled on;\n",
		"} smuggled {",
		"include",
		"default",
		"~(",
		"\x00",
		"\xff\xfe",
		"é %2F%25",
		"$1",
		"*.x",
		"a\tb",
		strings.Repeat("long/", 900),
		strings.Repeat("n", 47),
	}
}

// tenantInput puts the text in every field that a tenant controls. Each field has its own route, so a closed route
// hides no other field.
func tenantInput(text string) input {
	table := &routing.Table{Routes: map[string]routing.Route{}, Backends: map[string]routing.Backend{}}
	table.AccessLog, table.TrustedProxies = true, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	table.Listeners = []routing.Listener{
		{Name: "web", Protocol: routing.HTTPS},
		{Name: "db" + clip(text), Protocol: routing.TCP, Backend: text},
	}
	table.Certificates = map[string]routing.Certificate{text: {Hosts: []string{text, "*." + text}}}
	short := text[:min(len(text), 1000)] // Longer values are left to nginx to reject.
	accessRule := routing.Filter{SourceRanges: &routing.SourceRanges{Allow: table.TrustedProxies}}
	value := &routing.HeaderChanges{Set: []routing.Header{{Name: "X-A", Value: clip(text)}}}
	name := &routing.HeaderChanges{Remove: []string{text}}
	for key, route := range map[string]routing.Route{
		"host":     {Host: text, Filters: []routing.Filter{accessRule}},
		"wildcard": {Host: "*." + text},
		"prefix": {
			Host:    "a.test",
			Path:    routing.PathMatch{Type: routing.PathPrefix, Value: "/" + text},
			Filters: []routing.Filter{accessRule},
		},
		"exact": {Path: routing.PathMatch{Type: routing.PathExact, Value: "/" + text}, Filters: []routing.Filter{accessRule}},
		"rewrite": {
			Host:    "b.test",
			Filters: []routing.Filter{{ReplacePrefix: &routing.ReplacePrefix{With: "/" + clip(text)}}, {Redirect: routing.ToHTTPS(8443)}},
		},
		"value": {Host: "c.test", Filters: []routing.Filter{{RequestHeaders: value}, {ResponseHeaders: value}}, IdleTimeout: time.Second},
		"name":  {Host: "d.test", Filters: []routing.Filter{{RequestHeaders: name}, {ResponseHeaders: name}}},
	} {
		if route.Path.Type == "" {
			route.Path = routing.PathMatch{Type: routing.PathPrefix, Value: "/p"}
		}
		route.Source = objectref.Ref{Kind: objectref.Ingress, Namespace: "shop", Name: text}
		route.Backends = []routing.WeightedBackend{
			{Name: text, Weight: 3},
			{Name: "by-cookie", Weight: 1},
			{Name: "bad-ca", Weight: 1},
		}
		table.Routes[key] = route
	}
	for i, route := range contract.AnnotatedRoutes(text[:min(len(text), 100)], "by-cookie") {
		table.Routes[fmt.Sprint("annotated", i)] = route
	}
	table.Backends[text] = routing.Backend{
		Balance: routing.ConsistentHash,
		HashBy:  routing.HashKey{Source: routing.HashHeader, Name: short},
		HTTP2:   true,
		TLS:     &routing.BackendTLS{ServerName: clip(text)},
	}
	table.Backends["by-cookie"] = routing.Backend{
		Balance:   routing.ConsistentHash,
		HashBy:    routing.HashKey{Source: routing.HashCookie, Name: short},
		Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort("127.0.0.1:1")}}}
	table.Backends["bad-ca"] = routing.Backend{TLS: &routing.BackendTLS{CA: []byte(text)}}
	settings, _ := Settings{}.withDefaults()
	return input{table: table, settings: settings, addresses: map[string][]netip.AddrPort{}}
}

// statements splits a file into words as nginx does.
func statements(t *testing.T, text string) (all [][]string) {
	var current []string
	depth := 0
	for i := 0; i < len(text); i++ {
		switch c, start := text[i], i; c {
		case ' ', '\t', '\r', '\n':
		case '#':
			t.Fatalf("a comment at %.80q", text[i:])
		case ';', '{', '}':
			depth += strings.Count(string(c), "{") - strings.Count(string(c), "}")
			if depth < 0 {
				t.Fatal("a block is closed twice")
			}
			if len(current) > 0 {
				all, current = append(all, current), nil
			}
		case '"', '\'':
			for i++; i < len(text) && text[i] != c; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			if i+1 >= len(text) || !strings.Contains(" \n;{)", text[i+1:i+2]) {
				t.Fatalf("a quoted word does not end at %.80q", text[start:])
			}
			current = append(current, text[start+1:i])
		default:
			i += strings.IndexAny(text[i:], " \t\r\n;{") - 1
			current = append(current, text[start:i+1])
		}
	}
	if depth != 0 || current != nil {
		t.Fatal("the file ends in a block or a statement")
	}
	return all
}

func FuzzRender(f *testing.F) {
	for _, seed := range seeds() {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// The added text shows whether the fuzzer's input has ended the word or begun a variable.
		for _, text := range []string{text, text + marker, text + ";" + marker + " on;"} {
			for _, words := range statements(t, render(tenantInput(text)).String()) {
				if strings.HasPrefix(words[0], marker) {
					t.Fatalf("%q became the directive %q", text, words)
				}
				expanded := words[1:]
				if strings.HasSuffix(words[0], "_header") { // A header's name is never expanded.
					expanded = words[2:]
				}
				if all := strings.Join(expanded, " "); strings.Contains(all, "$"+marker) || strings.Contains(all, "${"+marker) {
					t.Fatalf("%q became a variable in %q", text, words)
				}
			}
		}
	})
}

func TestNginxAcceptsTheSeeds(t *testing.T) {
	t.Parallel()
	program := contract.Program(t, "nginx")
	module, err := findStreamModule(t.Context(), program)
	must(t, err)
	for _, seed := range seeds() {
		dir, in := t.TempDir(), tenantInput(seed)
		in.streamModule, in.runsAsRoot = module, os.Geteuid() == 0
		// The check would bind a port, so the servers get unix sockets.
		text := strings.Replace(render(in).String(), "server {\nssl_", "server {\nlisten unix:web.sock ssl;\nssl_", 1)
		text = strings.Replace(text, "server {\nset $route_id", "server {\nlisten unix:db.sock;\nset $route_id", 1)
		must(t, os.WriteFile(filepath.Join(dir, configFile), []byte(text), 0o600))
		must(t, os.WriteFile(filepath.Join(dir, resolverFile), []byte("resolver 127.0.0.1:1;"), 0o600))
		command := exec.Command(program, "-t", "-p", dir, "-c", configFile, "-e", "stderr")
		command.Dir = dir
		if said, err := command.CombinedOutput(); err != nil || strings.Contains(string(said), "[warn]") {
			t.Errorf("%.40q: %v\n%s", seed, err, said)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAConditionalHeaderFallsBackToItsOwnEarlierValue(t *testing.T) {
	var r renderer
	earlier := []routing.Header{{Name: "X-A", Value: "first"}, {Name: "X-B", Value: "second"}}
	r.applySettings(earlier, []headerSetting{{name: "X-A", value: "secure", conditions: []string{"${secure}"}}}, "http_")
	if declared := fmt.Sprint(r.variables); !strings.Contains(declared, "default first;") {
		t.Errorf("without TLS, X-A must keep the value first, but the variables are %s", declared)
	}
}
