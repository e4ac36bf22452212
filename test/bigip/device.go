// Package bigip simulates an F5 BIG-IP with AS3, for tests of the F5 driver and the operator. It follows F5's
// documentation, and refuses any input that it does not model. It binds and dials only loopback addresses. Other
// addresses are accepted but carry no traffic.
//
// Start reading at device.go. api.go and tasks.go serve the management interface, and faults.go injects failures into
// it. deploy.go, classes.go and policy.go parse declarations. traffic.go and pools.go serve clients.
package bigip

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

const username = "berth"

// Device is one BIG-IP.
type Device struct {
	schema   *Schema
	server   *httptest.Server
	password string
	// life is cancelled when the test ends. running tracks all of the device's goroutines.
	life    context.Context
	running sync.WaitGroup
	members *http.Transport

	mu          sync.Mutex
	unreachable bool
	overloaded  bool
	// clockOffset is how far Advance has moved the device's clock.
	clockOffset time.Duration
	tokens      map[string]time.Time
	tasks       []*task
	// stored holds the declaration that AS3 has saved for each tenant, and live holds what the device runs. A manual
	// edit changes only live.
	stored  map[string]json.RawMessage
	live    map[string]*partition
	sockets map[netip.AddrPort]*socket
	health  map[probe]*health
	// fault is the injected fault, which happens at its step. A fault that affects a task then moves to taskFault
	// until a task ends.
	fault, taskFault Fault
	requests, writes int
	synced           map[string]int
}

// Start runs a device until the test ends.
func Start(t testing.TB) *Device { return StartWith(t, LoadSchema(t)) }

// StartWith is like Start, but takes a compiled schema so that a test with many devices compiles it only once.
func StartWith(t testing.TB, schema *Schema) *Device {
	life, end := context.WithCancel(context.Background())
	d := &Device{
		schema: schema, password: rand.Text(), life: life,
		members: &http.Transport{DialContext: dialLoopback, DisableCompression: true, MaxIdleConnsPerHost: 16},
		tokens:  map[string]time.Time{}, stored: map[string]json.RawMessage{}, live: map[string]*partition{},
		sockets: map[netip.AddrPort]*socket{}, health: map[probe]*health{}, synced: map[string]int{},
	}
	d.server = httptest.NewUnstartedServer(http.HandlerFunc(d.serveManagement))
	d.server.Config.ErrorLog = discardLogger()
	d.server.StartTLS()
	t.Cleanup(func() {
		d.server.Close()
		d.mu.Lock()
		clear(d.live)
		_ = d.syncDataPlane() // This only closes sockets, so it cannot fail.
		d.mu.Unlock()
		end()
		d.running.Wait()
		d.members.CloseIdleConnections()
	})
	return d
}

func discardLogger() *log.Logger { return log.New(io.Discard, "", 0) }

// Settings returns the F5 settings of a class that uses this device.
func (d *Device) Settings(clusterName string) berthv1.F5 {
	return berthv1.F5{Remote: berthv1.Remote{ClusterName: clusterName, CredentialsSecretName: "bigip"}, URL: d.server.URL}
}

// Credentials returns an administrator's login, and the CA that verifies the device.
func (d *Device) Credentials() remoteapi.Credentials {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: d.server.Certificate().Raw})
	return remoteapi.Credentials{Username: username, Password: []byte(d.password), CA: ca}
}

func (d *Device) lock() (unlock func()) {
	d.mu.Lock()
	return d.mu.Unlock
}

// Tenants returns the sorted names of the tenants that AS3 has saved.
func (d *Device) Tenants() []string {
	defer d.lock()()
	return slices.Sorted(maps.Keys(d.stored))
}

// Declaration returns the JSON that AS3 has saved for a tenant.
func (d *Device) Declaration(tenant string) string {
	defer d.lock()()
	return string(d.stored[tenant])
}

// SetReachable disconnects or reconnects the management interface. Client traffic is not affected.
func (d *Device) SetReachable(reachable bool) {
	defer d.lock()()
	d.unreachable = !reachable
}

// Writes counts the declarations and deletions that the device accepted, including those that changed nothing.
func (d *Device) Writes() int {
	defer d.lock()()
	return d.writes
}

// Requests counts the requests to the management interface.
func (d *Device) Requests() int {
	defer d.lock()()
	return d.requests
}

// Syncs counts the changes that were copied to a device group.
func (d *Device) Syncs(group string) int {
	defer d.lock()()
	return d.synced[group]
}

// Tokens returns every login token that the device has issued.
func (d *Device) Tokens() []string {
	defer d.lock()()
	return slices.Collect(maps.Keys(d.tokens))
}

// Advance puts the device's clock forward.
func (d *Device) Advance(by time.Duration) {
	defer d.lock()()
	d.clockOffset += by
}

// Drift deletes a tenant's virtual servers, as a person might. AS3's saved declaration does not show it.
func (d *Device) Drift(tenant string) {
	defer d.lock()()
	if edited := d.live[tenant]; edited != nil {
		edited.virtuals, edited.drifted = nil, true
		_ = d.syncDataPlane() // This only closes sockets, so it cannot fail.
	}
}

// Drifted reports whether the tenant still has an edit made by Drift.
func (d *Device) Drifted(tenant string) bool {
	defer d.lock()()
	return d.live[tenant] != nil && d.live[tenant].drifted
}

// Declare deploys a tenant, given as JSON, as another user of AS3 would.
func (d *Device) Declare(t testing.TB, tenant, content string) {
	t.Helper()
	defer d.lock()()
	body := []byte(`{"class":"ADC","schemaVersion":"3.0.0","` + tenant + `":` + content + `}`)
	if results := d.deploy([]string{tenant}, body); results[0].Code != http.StatusOK {
		t.Fatalf("declare tenant %s: %+v", tenant, results)
	}
}

// Settle finishes the running task at once, if there is one.
func (d *Device) Settle() {
	defer d.lock()()
	if running := d.runningTask(); running != nil {
		d.finish(running)
	}
}
