// Package bigip simulates a BIG-IP with AS3, from F5's description of it. It refuses what it does not model.
// It binds and dials only loopback addresses; others are accepted, and carry no traffic.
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
	// life ends with the test, and running has every goroutine.
	life    context.Context
	running sync.WaitGroup
	members *http.Transport

	mu          sync.Mutex
	unreachable bool
	overloaded  bool
	// ahead is how far the device's clock has been put forward.
	ahead  time.Duration
	tokens map[string]time.Time
	tasks  []*task
	// stored is what AS3 has saved of each tenant, and live what the device runs. A manual edit changes only live.
	stored  map[string]json.RawMessage
	live    map[string]*partition
	sockets map[netip.AddrPort]*socket
	health  map[probe]*health
	// fault comes at its step. If it is one of a task's, it then waits in doom.
	fault, doom      Fault
	requests, writes int
	synced           map[string]int
}

// Start runs a device until the test ends.
func Start(t testing.TB) *Device { return StartWith(t, LoadSchema(t)) }

// StartWith is for tests that start many devices, and compile the schema once.
func StartWith(t testing.TB, schema *Schema) *Device {
	life, end := context.WithCancel(context.Background())
	d := &Device{
		schema: schema, password: rand.Text(), life: life,
		members: &http.Transport{DialContext: dial, DisableCompression: true, MaxIdleConnsPerHost: 16},
		tokens:  map[string]time.Time{}, stored: map[string]json.RawMessage{}, live: map[string]*partition{},
		sockets: map[netip.AddrPort]*socket{}, health: map[probe]*health{}, synced: map[string]int{},
	}
	d.server = httptest.NewUnstartedServer(http.HandlerFunc(d.manage))
	d.server.Config.ErrorLog = quiet()
	d.server.StartTLS()
	t.Cleanup(func() {
		d.server.Close()
		d.mu.Lock()
		clear(d.live)
		_ = d.program() // It binds nothing.
		d.mu.Unlock()
		end()
		d.running.Wait()
		d.members.CloseIdleConnections()
	})
	return d
}

func quiet() *log.Logger { return log.New(io.Discard, "", 0) }

// Settings are a class's for this device.
func (d *Device) Settings(clusterName string) berthv1.F5 {
	return berthv1.F5{Remote: berthv1.Remote{ClusterName: clusterName, CredentialsSecretName: "bigip"}, URL: d.server.URL}
}

// Credentials are an administrator's.
func (d *Device) Credentials() remoteapi.Credentials {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: d.server.Certificate().Raw})
	return remoteapi.Credentials{Username: username, Password: []byte(d.password), CA: ca}
}

func (d *Device) lock() (unlock func()) {
	d.mu.Lock()
	return d.mu.Unlock
}

// Tenants are sorted.
func (d *Device) Tenants() []string {
	defer d.lock()()
	return slices.Sorted(maps.Keys(d.stored))
}

// Declaration is the JSON that AS3 has saved of a tenant.
func (d *Device) Declaration(tenant string) string {
	defer d.lock()()
	return string(d.stored[tenant])
}

// SetReachable cuts or restores the management interface. Traffic goes on.
func (d *Device) SetReachable(reachable bool) {
	defer d.lock()()
	d.unreachable = !reachable
}

// Writes counts the declarations and deletions that have been taken, those that changed nothing included.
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

// Tokens are all that have been given out.
func (d *Device) Tokens() []string {
	defer d.lock()()
	return slices.Collect(maps.Keys(d.tokens))
}

// Advance puts the device's clock forward.
func (d *Device) Advance(by time.Duration) {
	defer d.lock()()
	d.ahead += by
}

// Drift deletes a tenant's virtual servers, as a person might. AS3's saved declaration does not show it.
func (d *Device) Drift(tenant string) {
	defer d.lock()()
	if edited := d.live[tenant]; edited != nil {
		edited.virtuals, edited.drifted = nil, true
		_ = d.program() // It binds nothing.
	}
}

// Drifted says that an edit has not been undone.
func (d *Device) Drifted(tenant string) bool {
	defer d.lock()()
	return d.live[tenant] != nil && d.live[tenant].drifted
}

// Declare deploys a tenant, given as JSON, as another user of AS3 would.
func (d *Device) Declare(t testing.TB, tenant, content string) {
	t.Helper()
	defer d.lock()()
	if results := d.deploy([]string{tenant}, []byte(`{"class":"ADC","schemaVersion":"3.0.0","`+tenant+`":`+content+`}`)); results[0].Code != http.StatusOK {
		t.Fatalf("declare tenant %s: %+v", tenant, results)
	}
}

// Settle ends the task that is running, if there is one.
func (d *Device) Settle() {
	defer d.lock()()
	if running := d.runningTask(); running != nil {
		d.finish(running)
	}
}
