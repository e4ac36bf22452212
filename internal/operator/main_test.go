package operator_test

import (
	"errors"
	"flag"
	"log"
	"os"
	"testing"

	"github.com/berth-lb/berth/test/apiserver"
)

var servers apiserver.Pool //nolint:gochecknoglobals // The servers outlive each test, and TestMain stops them.

func TestMain(m *testing.M) {
	// These tests mostly wait for the operator's timers, so four run at once even on two cores. The command line overrides this.
	flagErr := flag.Set("test.parallel", "4")
	code := m.Run()
	err := errors.Join(flagErr, servers.Stop())
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}
