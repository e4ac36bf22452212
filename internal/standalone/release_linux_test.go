package standalone

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// The last release runs first. It leaves the pool's first address released, and its second address retained. If this
// version lost the state, it would give both addresses to other claims.
func TestAStateFolderOfTheLastReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.state = t.TempDir()
	plain, secure := twoFreePorts(t)
	listeners := fmt.Sprintf("listeners: [{name: http, protocol: HTTP, port: %d}, {name: https, protocol: HTTPS, port: %d}]", plain, secure)
	at := func(last, port int) string { return fmt.Sprintf("127.0.16.%d:%d", last, port) }

	r.write("admin.yaml", poolYAML("127.0.16.1-127.0.16.9")+`---
{apiVersion: berth.dev/v1, kind: LoadBalancerClass, metadata: {name: keeping}, spec: {reclaimPolicy: Retain}}
---
{apiVersion: berth.dev/v1, kind: LoadBalancer, metadata: {name: edge}, spec: {addresses: [127.0.16.9], namespaceSelector: {}}}
`+gatewayClassYAML)
	stopRelease := r.startLastRelease()
	r.write("gone.yaml", claimYAML("gone", listeners))
	r.expect("claim gone/web: serving 0 routes on http://" + at(1, plain))
	r.write("kept.yaml", claimYAML("kept", "className: keeping, "+listeners))
	r.expect("claim kept/web: serving 0 routes on http://" + at(2, plain))
	ingress := ingressYAML("shop", "shop.test", startTextBackend(t, "the shop"))
	ingress = strings.NewReplacer("addressType: IPv4", "addressType: FQDN", "[127.0.0.1]", "[localhost]").Replace(ingress)
	r.write("shop.yaml", claimYAML("shop", listeners)+ingress)
	r.expect("claim shop/web: serving 1 route on http://" + at(3, plain))
	r.write("gateway.yaml", fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: front, namespace: blog},
  spec: {gatewayClassName: berth, listeners: [{name: http, protocol: HTTP, port: %d}]}}`, plain))
	r.expect("Gateway blog/front: serving 0 routes on http://" + at(4, plain))
	r.write("bound.yaml", claimYAML("bound", "loadBalancerName: edge, "+listeners))
	r.expect("claim bound/web: serving 0 routes on http://" + at(9, plain))
	r.remove("gone.yaml")
	r.expect("claim gone/web: removed")
	r.remove("kept.yaml")
	r.expect("claim kept/web: removed")
	eventually(t, func() bool { return r.get(at(3, plain), "shop.test") == "200 the shop" }, r.printed)
	stopRelease()
	oldState, oldCA, oldRoot := r.stateFile(stateFileName), r.stateFile(caFileName), r.stateFile(rootFileName)

	// With DNS down, only the state knows where the shop's backend is. The new claim makes this run write the state again.
	r.lookUp = func(context.Context, string) ([]netip.Addr, error) { return nil, errors.New("DNS is down") }
	r.write("added.yaml", claimYAML("added", listeners))
	restart := len(r.printed())
	r.start()
	for _, line := range []string{
		"claim added/web: serving 0 routes on http://" + at(5, plain),
		"claim shop/web: serving 1 route on http://" + at(3, plain),
		"claim bound/web: serving 0 routes on http://" + at(9, plain),
		"Gateway blog/front: serving 0 routes on http://" + at(4, plain),
	} {
		r.matched = restart
		r.expect(line)
	}
	r.wantAnswer(at(3, plain), "shop.test", "200 the shop")
	r.wantCertificateFrom(oldRoot, at(3, secure))
	if !bytes.Equal(r.stateFile(caFileName), oldCA) || !bytes.Equal(r.stateFile(rootFileName), oldRoot) {
		t.Error("the files of the CA changed")
	}
	newState := r.stateFile(stateFileName)
	if bytes.Equal(newState, oldState) {
		t.Fatal("the state was not written again, so the comparison would show nothing")
	}
	var before, after any
	check(t, errors.Join(json.Unmarshal(oldState, &before), json.Unmarshal(newState, &after)))
	wantEveryField(t, stateFileName, before, after)

	r.write("kept.yaml", claimYAML("kept", "className: keeping, "+listeners))
	r.expect("claim kept/web: serving 0 routes on http://" + at(2, plain))
}

// startLastRelease runs the last release of berth on the rig's folders. Unlike rig.start, it opens the real ports that
// the claims name.
func (r *rig) startLastRelease() (stop func()) {
	r.t.Helper()
	build := exec.Command("../../test/release", "program")
	build.Stderr = os.Stderr
	source, err := build.Output()
	check(r.t, err)
	command := exec.Command(filepath.Join(strings.TrimSpace(string(source)), "bin/berth"), "run", "-f", r.folder, "--state-dir", r.state)
	command.Stdout, command.Stderr = rigOutput{r}, os.Stderr
	check(r.t, command.Start())
	stop = sync.OnceFunc(func() {
		err := errors.Join(command.Process.Signal(syscall.SIGTERM), command.Wait())
		if err != nil {
			r.t.Errorf("stopping the released berth: %v", err)
		}
	})
	r.t.Cleanup(stop)
	return stop
}

// rigOutput is a writer that appends to the rig's output.
type rigOutput struct{ *rig }

func (o rigOutput) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.output.Write(data)
}

func twoFreePorts(t *testing.T) (first, second int) {
	var ports [2]int
	for i := range ports {
		listener, err := net.Listen("tcp", "127.0.16.1:0")
		check(t, err)
		defer listener.Close()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports[0], ports[1]
}

// wantCertificateFrom connects as a client that trusts only the root, and knows the server by its address.
func (r *rig) wantCertificateFrom(root []byte, address string) {
	r.t.Helper()
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(root)
	r.mu.Lock()
	listening := r.realAddresses[address]
	r.mu.Unlock()
	conn, err := tls.Dial("tcp", listening, &tls.Config{RootCAs: trusted, ServerName: netip.MustParseAddrPort(address).Addr().String()})
	check(r.t, err)
	check(r.t, conn.Close())
}

// wantEveryField compares two decoded JSON values. The later one may have more fields, but no other difference.
func wantEveryField(t *testing.T, path string, before, after any) {
	t.Helper()
	fields, isObject := before.(map[string]any)
	laterFields, isStillObject := after.(map[string]any)
	if !isObject || !isStillObject {
		if !reflect.DeepEqual(before, after) {
			t.Errorf("%s was %v, and is now %v", path, before, after)
		}
		return
	}
	for name, value := range fields {
		wantEveryField(t, path+"."+name, value, laterFields[name])
	}
}
