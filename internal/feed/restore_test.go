package feed

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
)

func TestARestartKeepsTheStateThatItRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "table.json")
		if err := writeState(path, state{new(Edition).replacedBy(Document{"route/a": json.RawMessage(`{}`)}), 1}); err != nil {
			t.Fatal(err)
		}
		// The next write ends before its rename, as it does under a kill.
		if err := os.Mkdir(path+".new", 0o700); err != nil {
			t.Fatal(err)
		}
		r := NewReceiver(ReceiverOptions{
			Logger: slog.New(slog.DiscardHandler), StateFile: path, SpareBytes: 1, ApplyEdition: func(*Edition) error { return nil },
			Source: func() (Source, error) { return Source{}, os.ErrNotExist },
		})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go r.Run(ctx)
		synctest.Wait()
		if _, err := readState(path); err != nil {
			t.Errorf("with no operator and no change, the state is lost: %v", err)
		}
	})
}
