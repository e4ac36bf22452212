// Package stock finds the program and the driver of a provider.
package stock

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"

	"github.com/berth-lb/berth/internal/dataplane/nginx"
	"github.com/berth-lb/berth/internal/dataplane/supervisor"
	"github.com/berth-lb/berth/internal/dataplane/traefik"
	"github.com/berth-lb/berth/internal/routing"
)

// Driver looks for the program on PATH at each start, so one that is installed later is found. Settings are JSON.
func Driver(provider, settings string) supervisor.Driver {
	// One driver makes every instance, since those that overlap share state through it.
	driver, unusable := driverOf(provider, settings)
	return func(ctx context.Context, launch supervisor.Launch, table *routing.Table) (supervisor.Instance, error) {
		if unusable != nil {
			return nil, unusable
		}
		if _, err := exec.LookPath(provider); err != nil {
			return nil, fmt.Errorf("provider %s needs the program %[1]s on PATH; install it, or use a class with provider builtin", provider)
		}
		return driver(ctx, launch, table)
	}
}

func driverOf(provider, settings string) (supervisor.Driver, error) {
	switch provider {
	case "nginx":
		return tuned(nginx.Driver, provider, settings)
	case "traefik":
		return tuned(traefik.Driver, provider, settings)
	}
	return nil, fmt.Errorf("provider %q is unknown; use builtin, nginx or traefik", provider)
}

func tuned[S nginx.Settings | traefik.Settings](newDriver func(string, S) supervisor.Driver, program, encoded string) (supervisor.Driver, error) {
	var settings S
	decoder := json.NewDecoder(strings.NewReader(encoded))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&settings); err != nil {
		return nil, fmt.Errorf("the settings %s of provider %s: %w", encoded, program, err)
	}
	return newDriver(program, settings), nil
}
