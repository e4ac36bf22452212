package contract_test

import (
	"testing"

	"github.com/berth-lb/berth/internal/dataplane/builtin"
	"github.com/berth-lb/berth/internal/routing/capability"
	"github.com/berth-lb/berth/test/contract"
)

func TestBuiltin(t *testing.T) {
	builtin, _ := capability.Named("builtin")
	contract.Run(t, builtin, startBuiltin)
}

func startBuiltin(_ *testing.T, options contract.Options) contract.Server {
	return builtin.New(builtin.Options{
		Logger:    options.Logger,
		AccessLog: options.AccessLog,
		Listen:    options.Listen,
		ListenUDP: options.ListenUDP,
	})
}
