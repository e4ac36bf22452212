package traefik

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"reflect"
	"sync"
	"syscall"
	"time"

	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/routing"
)

// This file updates and stops a running Traefik, through Traefik's API on a private loopback port.

const (
	restPath = "/api/providers/rest"
	// receiptPrefix starts the marker by which Traefik's log shows that a configuration is in use; see apply.
	receiptPrefix = "berth-receipt-"
	// stopStepDelay is the time for a connection that was just accepted to send its request, and for a signal to close
	// the listeners.
	stopStepDelay = 100 * time.Millisecond
)

// errNoRoute means that Traefik's admin entry point answered 404, as it does until Traefik has loaded the bootstrap
// file.
var errNoRoute = errors.New("no route to Traefik's own service")

// instance is one running Traefik. It implements supervisor.Instance.
type instance struct {
	layout
	driver   *driver
	log      *slog.Logger
	static   static
	process  *supervisor.Process
	output   *output
	requests *supervisor.LogPipe
	admin    supervisor.Socket
	password string
	client   *http.Client
	// tcpSockets are the listeners' TCP sockets, on which new clients are paused while Traefik starts or stops.
	tcpSockets []*os.File
	release    sync.Once

	// table is the table that Traefik serves. It is nil until the first table has been applied.
	table    *routing.Table
	retiring bool
	// served is the digest of the configuration that Traefik runs, or zero if that is unknown.
	served [sha256.Size]byte
	// updates counts the configurations that were sent, which makes each receipt unique.
	updates int
	// faults holds the faults of the last table, so that each is logged only once.
	faults map[fault]bool
}

func (in *instance) Done() <-chan struct{} { return in.process.Done() }

func (in *instance) Kill() { in.process.Kill() }

// Ping sends a request that passes the access log and the router, as a client's request does. The answer is a 404, which is
// enough to show that Traefik has not hung.
func (in *instance) Ping(ctx context.Context) { _ = in.call(ctx, http.MethodGet, "/", nil, nil) }

func (in *instance) Update(ctx context.Context, table *routing.Table) error {
	if !reflect.DeepEqual(renderStatic(in.layout, table.Frontend), in.static) {
		return supervisor.ErrRestart
	}
	return in.apply(ctx, table, in.retiring)
}

func (in *instance) Retire(ctx context.Context) error {
	in.retiring = true
	return in.apply(ctx, in.table, true)
}

// apply sends Traefik a table, and returns when Traefik serves it.
//
// Traefik's API and metrics already show a configuration before every entry point uses it, so they prove nothing. But
// Traefik logs an error about an unknown certificate resolver only after all entry points have switched. So apply adds
// a router with a made-up resolver name, the receipt, and waits for that name in the log.
func (in *instance) apply(ctx context.Context, table *routing.Table, retiring bool) error {
	configuration, faults := render(in.layout, table, retiring)
	in.logNewFaults(faults)
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(configuration); err != nil {
		return err
	}
	sum := [sha256.Size]byte(hash.Sum(nil))
	if sum == in.served {
		in.table = table
		return nil
	}
	in.updates++
	receipt := fmt.Sprint(receiptPrefix, in.updates)
	configuration.HTTP.Routers["receipt"] = router{
		EntryPoints: []string{adminEntryPoint},
		Rule:        "Host(`receipt.invalid`)",
		Service:     closedService,
		TLS:         &routerTLS{CertResolver: receipt},
	}
	body, err := json.Marshal(configuration)
	if err != nil {
		return err
	}
	// If this update fails, Traefik may run either configuration, so the next update must not be skipped.
	in.served = [sha256.Size]byte{}
	if err := in.call(ctx, http.MethodPut, restPath, body, nil); err != nil {
		return fmt.Errorf("send Traefik its configuration: %w", err)
	}
	for {
		select {
		case got := <-in.output.receipts:
			if got == receipt {
				in.table = table
				in.served = sum
				return nil
			}
		case <-in.Done():
			return in.exitError()
		case <-ctx.Done():
			return fmt.Errorf("wait for Traefik to apply its configuration: %w", ctx.Err())
		}
	}
}

// logNewFaults logs the faults that the previous table did not have.
func (in *instance) logNewFaults(faults []fault) {
	current := map[fault]bool{}
	for _, each := range faults {
		if !in.faults[each] && !current[each] {
			details := []any{"part", each.subject, "cause", each.cause}
			if !each.source.IsZero() {
				details = append(details, "source", each.source)
			}
			in.log.Warn("Traefik cannot serve a part of the route table", details...)
		}
		current[each] = true
	}
	in.faults = current
}

func (in *instance) Metrics(ctx context.Context, to io.Writer) error {
	return in.call(ctx, http.MethodGet, "/metrics", nil, to)
}

// call sends a request to Traefik's admin entry point. It copies the response body to the writer, if there is one.
func (in *instance) call(ctx context.Context, method, path string, body []byte, to io.Writer) error {
	// Berth keeps the socket open too, so a request would hang after Traefik has exited. Cancel it then.
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	watching.Go(func() {
		select {
		case <-in.Done():
			cancel(in.exitError())
		case <-ctx.Done():
		}
	})
	request, err := http.NewRequestWithContext(ctx, method, "http://"+in.admin.Address.String()+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.SetBasicAuth(adminUser, in.password)
	request.Header.Set("Accept-Encoding", "identity")
	// This key is not sent, but lets net/http repeat the request if Traefik has just closed the idle connection.
	request.Header["Idempotency-Key"] = nil
	response, err := in.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if to == nil || response.StatusCode != http.StatusOK {
		to = io.Discard
	}
	_, err = io.Copy(to, response.Body)
	switch response.StatusCode {
	case http.StatusOK:
		return err
	case http.StatusNotFound:
		return errNoRoute
	}
	return fmt.Errorf("%s %s: Traefik answered %s", method, path, response.Status)
}

// exitError describes Traefik's exit, with the last error that it logged.
func (in *instance) exitError() error {
	if last := in.output.lastError.Load(); last != nil {
		return fmt.Errorf("the Traefik process exited; its last error was: %s", *last)
	}
	return errors.New("the Traefik process exited")
}

func (in *instance) Stop(ctx context.Context) {
	if in.process != nil {
		in.stopAccepting(ctx)
		in.process.Stop(ctx, syscall.SIGTERM)
	}
	in.release.Do(func() {
		in.client.CloseIdleConnections()
		if in.requests != nil {
			in.requests.Close()
		}
		if in.admin.File == nil {
			return
		}
		_ = in.admin.File.Close()
		if in.settings.DashboardPort != 0 {
			in.driver.dashboard.release()
		}
	})
}

// stopAccepting sends Traefik SIGTERM, and pauses new clients before and after. Once it has the signal, Traefik drops
// any connection that it has accepted but read no request from.
func (in *instance) stopAccepting(ctx context.Context) {
	waitBriefly := func() {
		select {
		case <-in.Done():
		case <-ctx.Done():
		case <-time.After(stopStepDelay):
		}
	}
	if in.table == nil { // Traefik never served a table, so it has no clients to protect.
		return
	}
	defer in.driver.replacements.remove(in)
	defer in.driver.gate.pause(in.tcpSockets, in.log)()
	// After Retire, busy clients disconnect by themselves, and are not cut off between two requests. The wait is short,
	// because the pause also keeps clients from the new instance.
	brief, cancel := context.WithTimeout(ctx, 5*stopStepDelay)
	defer cancel()
	_ = in.Retire(brief)
	waitBriefly()
	_ = in.process.Signal(syscall.SIGTERM) // It fails only if the program has gone.
	waitBriefly()
}
