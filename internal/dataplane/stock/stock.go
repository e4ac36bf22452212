// Package stock returns the driver for a provider that runs an unmodified engine: nginx or Traefik. Package pod and
// berth run call it.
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

// Driver returns the driver for a provider. settings is JSON. The driver looks for the engine on PATH at each start, so
// it finds an engine that is installed later.
func Driver(provider, settings string) supervisor.Driver {
	// One driver starts every instance, because an instance and its replacement share state through the driver.
	driver, driverErr := driverOf(provider, settings)
	return func(ctx context.Context, launch supervisor.Launch, table *routing.Table) (supervisor.Instance, error) {
		if driverErr != nil {
			return nil, driverErr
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
		return withSettings(nginx.Driver, provider, settings)
	case "traefik":
		return withSettings(traefik.Driver, provider, settings)
	}
	return nil, fmt.Errorf("provider %q is unknown; use builtin, nginx or traefik", provider)
}

// withSettings decodes an engine's settings, and returns a driver that uses them.
func withSettings[S nginx.Settings | traefik.Settings](
	newDriver func(string, S) supervisor.Driver, program, encoded string,
) (supervisor.Driver, error) {
	var settings S
	decoder := json.NewDecoder(strings.NewReader(encoded))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&settings); err != nil {
		return nil, fmt.Errorf("cannot read the settings %s of provider %s: %w", encoded, program, err)
	}
	return newDriver(program, settings), nil
}
